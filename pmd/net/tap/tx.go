package tap

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

type sender struct {
	file  *frameio.File
	iface *netif.Interface
}

func (t *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	// Linux itself refuses frames while the tap is down. Leaving that to it loses
	// none between the tap's coming up and the event that says so.
	if !t.iface.Carrier() && (t.iface.IsUp() || t.iface.Gone()) {
		return t.iface.Refuse(q)
	}
	return t.file.Send(q, bufs)
}

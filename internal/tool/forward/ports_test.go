package forward

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func TestRSSReachesThePortsThatHaveIt(t *testing.T) {
	wanted := ethdev.RSS{Fields: packet.HashIPv4, Table: []uint16{0}}
	ports, err := OpenPorts(porttest.Runtime(t, "net_null0", "net_ring0"), PortConfig{RxQueues: 2, TxQueues: 2, RSS: wanted}, Config{})
	testenv.Must(t, err)
	got, err := ports[0].RSS()
	testenv.Must(t, err)
	if got.Fields != wanted.Fields || slices.Max(got.Table) != 0 {
		t.Errorf("the port has %+v", got)
	}
}

func TestSelectedPortsKeepTheirPeers(t *testing.T) {
	ports, c := Config{Peers: map[int]packet.MAC{2: portMAC(9)}}.Select(make([]*ethdev.Port, 3), []int{1, 2})
	if len(ports) != 2 || c.peerOf(0) != (packet.MAC{0: 2, 5: 1}) || c.peerOf(1) != portMAC(9) {
		t.Errorf("%d ports with the peers %v", len(ports), c.Peers)
	}
}

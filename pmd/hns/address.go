package hns

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/rdma"
)

type addressHandle struct {
	io.Closer
	template     wqe // the handle's share of each request, the loopback indicator included
	serviceLevel uint64
}

func (pd *domain) NewAH(c rdma.AHConfig) (io.Closer, error) {
	answer := uverbs.Blank[hw.AH]()
	kernel, err := pd.CreateAH(c, answer)
	if err != nil {
		return nil, err
	}
	made, source := uverbs.Decode[hw.AH](answer), pd.device.GID
	if made.MAC == [6]byte{} { // an older kernel finds it too, but does not tell
		if made.MAC, err = netif.NextHop(int(source.IfIndex), pd.device.Addr(), c.Addr); err != nil {
			return nil, errors.Join(fmt.Errorf("find the MAC address for %v: %w", c.Addr, err), kernel.Close())
		}
	}
	if made.TCMode == hw.TCModeDSCP {
		c.Route.ServiceLevel = made.Priority
	}
	ah := &addressHandle{Closer: kernel, serviceLevel: uint64(c.Route.ServiceLevel)}
	t, gid := ah.template[:], c.Addr.As16()
	hw.UDPD.Set(t, uint64(pd.number))
	hw.UDSourcePort.Set(t, uint64(sourcePort(c.Route.FlowLabel)))
	hw.UDHopLimit.Set(t, uint64(c.Route.HopLimit))
	hw.UDTrafficClass.Set(t, uint64(c.Route.TrafficClass>>2))
	hw.UDFlowLabel.Set(t, uint64(c.Route.FlowLabel))
	hw.UDServiceLevel.Set(t, ah.serviceLevel)
	hw.UDSourceGID.Set(t, uint64(source.Index))
	if c.Loopback == rdma.LoopbackOn {
		hw.UDLoopback.Set(t, 1)
	}
	copy(t[hw.UDMACOffset:], made.MAC[:])
	copy(t[hw.UDGIDOffset:], gid[:])
	return ah, nil
}

// sourcePort folds a flow label into the top quarter of UDP's ports, as Linux
// does. Without a label it picks any, to spread handles over paths.
func sourcePort(label uint32) uint16 {
	const lowest, bits = 0xc000, 14
	if label == 0 {
		label = rand.Uint32()
	}
	return uint16(label^label>>bits) | lowest
}

package mlx5model

import (
	"maps"
	"slices"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// The L2 table is offered only if Config.Adjust sets prm.CapEswitchManager. It is
// kept but steers nothing, since the port has one function.

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpSetL2TableEntry:    {run: (*call).setL2Entry, in: prm.SetL2In.Size},
		prm.OpDeleteL2TableEntry: {run: (*call).deleteL2Entry, in: prm.SetL2In.Size},
	})
}

func (c *call) l2Index() uint32 {
	general, index := c.caps.general(), prm.SetL2Index.Get(c.in)
	require(prm.CapEswitchManager.Get(general), "only the switch's manager has an L2 table")
	require(index>>prm.CapLogMaxL2Table.Get(general) == 0, "the L2 table has no entry %d", index)
	return index
}

func (c *call) setL2Entry() {
	c.port.l2[c.l2Index()] = packet.MAC(prm.SetL2Address.In(c.in)[prm.MACOffset:])
}

func (c *call) deleteL2Entry() {
	index := c.l2Index()
	if _, ok := c.port.l2[index]; !ok {
		refuse(prm.StatusBadResource, "L2 table entry %d is empty", index)
	}
	delete(c.port.l2, index)
}

// L2Table returns the addresses in the L2 table, in no order.
func (m *Model) L2Table() (addresses []packet.MAC) {
	m.do(func() { addresses = slices.Collect(maps.Values(m.port.l2)) })
	return addresses
}

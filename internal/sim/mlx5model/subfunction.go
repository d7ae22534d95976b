package mlx5model

import (
	"math/bits"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

const (
	subfunctionBAR   = 2
	firstSubfunction = 0x8000 // function ID
	// FirstSFNumber is the sfnum of a function's first sub-function. The others follow it.
	FirstSFNumber = 88
)

// Offsets in bytes and values from Linux's sf/mlx5_ifc_vhca_event.h, which is not among
// the headers that Debian packages.
const (
	vhcaFunctionAt = 10 // in the input
	vhcaSelectAt   = 12
	vhcaStateAt    = 17 // in the output
	vhcaNumberAt   = 20
	vhcaSize       = 32 // of QUERY_VHCA_STATE's output, and MODIFY_VHCA_STATE's input

	vhcaSelectArm         = 1
	vhcaActive, vhcaInUse = 2, 3
)

// Subdivide makes models the sub-functions of parent, before any driver has seen them.
// They are active from the start and never change, as when a BlueField has made them for
// its host. Each keeps its own wire. Attach only the parent, which must manage no e-switch.
func Subdivide(parent *Model, subfunctions ...*Model) {
	parent.subfunctions = subfunctions
	parent.Reset()
}

func init() {
	addEngine(engine{advertise: advertiseSubfunctions, poll: (*Model).pollSubfunctions})
	addCommands(map[prm.Opcode]command{
		prm.OpQueryVHCAState: {run: (*call).queryVHCAState},
		prm.OpModifyVHCAState: {in: vhcaSize, run: func(c *call) {
			c.namedSubfunction()
			require(be.Uint32(c.in[vhcaSelectAt:]) == vhcaSelectArm, "only the e-switch's manager may change a sub-function")
		}},
	})
}

func advertiseSubfunctions(m *Model, c Capabilities) {
	if len(m.subfunctions) > 0 {
		setFlags(c.general(), prm.CapSF, prm.CapVHCAState)
		setFields(c.general(), map[prm.Field]uint32{
			prm.CapMaxSFs: uint32(len(m.subfunctions)), prm.CapSFBaseID: firstSubfunction, prm.CapLogMinSFSize: 20 + logBARMiB - prm.PageShift,
		})
	}
}

func (m *Model) describeSubfunctions() sim.BAR {
	if len(m.subfunctions) == 0 {
		return sim.BAR{}
	}
	return sim.BAR{Size: barSize << bits.Len(uint(len(m.subfunctions)-1)), Wide: true}
}

// decode returns the function that has a register, or nil, and the register's offset
// there. A sub-function's slice is laid out like its parent's BAR 0.
func (m *Model) decode(bar, offset int) (*Model, int) {
	switch {
	case bar != subfunctionBAR:
		return m, offset
	case offset/barSize < len(m.subfunctions):
		return m.subfunctions[offset/barSize], offset % barSize
	}
	return nil, 0
}

func (m *Model) pollSubfunctions() (worked bool) {
	for _, s := range m.subfunctions {
		worked = s.Poll() || worked
	}
	return worked
}

// namedSubfunction returns the index of the command's sub-function.
func (c *call) namedSubfunction() int {
	id := int(be.Uint16(c.in[vhcaFunctionAt:]))
	require(id >= firstSubfunction && id-firstSubfunction < len(c.subfunctions), "there is no sub-function %#x", id)
	return id - firstSubfunction
}

func (c *call) queryVHCAState() {
	i := c.namedSubfunction()
	if c.out[vhcaStateAt] = vhcaInUse; c.subfunctions[i].phase == disabled {
		c.out[vhcaStateAt] = vhcaActive
	}
	be.PutUint32(c.out[vhcaNumberAt:], uint32(FirstSFNumber+i))
}

// subfunctionBus is the parent's bus, whose DMA and interrupt vectors a sub-function shares.
type subfunctionBus struct {
	sim.Bus
	index int
}

func (b subfunctionBus) Doorbells(int) []byte {
	if mapped := b.Bus.Doorbells(subfunctionBAR); mapped != nil {
		return mapped[b.index*barSize:][:barSize]
	}
	return nil
}

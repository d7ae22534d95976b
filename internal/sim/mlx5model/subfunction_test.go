package mlx5model

import (
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// mappedBus has the memory that stands for BAR 2.
type mappedBus struct {
	*flatBus
	slices []byte
}

func (b mappedBus) Doorbells(bar int) []byte {
	if bar != subfunctionBAR {
		return nil
	}
	return b.slices
}

func vhcaCommand(op prm.Opcode, id, selected uint32) []byte {
	in := prm.In.Command(op, 16)
	be.PutUint32(in[8:], id)
	be.PutUint32(in[12:], selected)
	return in
}

// The steps are those of Linux's sf/dev/dev.c. The running sub-function is the second of three.
func TestSubfunctions(t *testing.T) {
	parent, running := newBare(t, Config{Profile: "cx5"}), newBare(t, Config{Profile: "bf3"})
	if c := parent.try(vhcaCommand(prm.OpQueryVHCAState, firstSubfunction, 0)); !c.Failed() || parent.Describe().BARs[2].Size != 0 {
		t.Error("a plain function has sub-functions")
	}
	idle := func() *Model {
		m, err := New(Config{})
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	parent.subfunctions = []*Model{idle(), running.Model, idle()} // Subdivide would reset them
	size := parent.Describe().BARs[2].Size
	bus := mappedBus{&running.flatBus, make([]byte, size)}
	parent.Connect(bus)

	caps := parent.advertise().general()
	base, slice := prm.CapSFBaseID.Get(caps), 4096<<prm.CapLogMinSFSize.Get(caps)
	if !prm.CapSF.Get(caps) || !prm.CapVHCAState.Get(caps) || prm.CapMaxSFs.Get(caps) != 3 || size != 4*slice {
		t.Fatalf("%d sub-functions of %d bytes in a BAR of %d", prm.CapMaxSFs.Get(caps), slice, size)
	}
	states := func(want ...uint32) {
		t.Helper()
		for i, state := range want {
			c := parent.try(vhcaCommand(prm.OpQueryVHCAState, base+uint32(i), 0))
			if c.Failed() || be.Uint32(c.Out[16:])>>16 != state || be.Uint32(c.Out[20:]) != uint32(FirstSFNumber+i) {
				t.Errorf("sub-function %d: %v gave %x, want state %d", i, c, c.Out[:32], state)
			}
		}
	}
	states(vhcaActive, vhcaInUse, vhcaActive)
	parent.accept(vhcaCommand(prm.OpModifyVHCAState, base, 1))
	for _, in := range [][]byte{
		vhcaCommand(prm.OpModifyVHCAState, base, 2), vhcaCommand(prm.OpModifyVHCAState, base+3, 1), vhcaCommand(prm.OpQueryVHCAState, base-1, 0),
	} {
		if c := parent.try(in); c.Status != prm.StatusBadParameter {
			t.Errorf("%x: %v", in, c)
		}
	}

	for i, want := range []uint32{22, 32, 22, 0} {
		word := make([]byte, 4)
		if parent.ReadRegister(2, i*slice, word); prm.InitFWRevMajor.Get(word) != want {
			t.Errorf("slice %d starts with %x, want firmware %d", i, word, want)
		}
	}
	// A doorbell counts once as a write, and once as a store that the parent's Poll finds.
	doorbell := slice + int(running.uar)*prm.UARSize + prm.UARSendDoorbell
	parent.WriteRegister(2, doorbell, make([]byte, 8))
	parent.WriteRegister(2, doorbell+2*slice, make([]byte, 8)) // nobody's
	bus.slices[doorbell+4] = 1
	if parent.Poll(); running.uars[0].rings != 2 || parent.uars[0].rings != 0 {
		t.Errorf("the sub-function saw %d doorbells, and its parent %d", running.uars[0].rings, parent.uars[0].rings)
	}

	if Subdivide(parent.Model, parent.subfunctions...); running.phase != disabled || !prm.CapSF.Get(parent.caps.general()) {
		t.Errorf("after its parent's reset, the sub-function is %v", running.phase)
	}
}

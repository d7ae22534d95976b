package mlx5

import (
	"fmt"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// l2Table is the function's part of the table by which a port shares out unicast
// frames among physical functions. As in Linux, the function that manages the
// switch lists its addresses there.
type l2Table struct {
	mu      sync.Mutex
	entries []packet.MAC // by index; zero where there is none
}

// claimAddresses makes the table hold just these. It adds before it deletes, so
// that a failure leaves the old addresses working.
func (v *vfioBackend) claimAddresses(wanted []packet.MAC) error {
	if !prm.CapEswitchManager.Get(v.general) {
		return nil
	}
	t := &v.l2
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, mac := range wanted {
		if slices.Contains(t.entries, mac) {
			continue
		}
		i := slices.Index(t.entries, packet.MAC{})
		if i < 0 {
			if i = len(t.entries); i>>prm.CapLogMaxL2Table.Get(v.general) != 0 {
				return fmt.Errorf("the adapter's L2 table is full with %d addresses", i)
			}
			t.entries = append(t.entries, packet.MAC{})
		}
		in := l2Command(prm.OpSetL2TableEntry, i)
		copy(prm.SetL2Address.In(in)[prm.MACOffset:], mac[:])
		if err := v.run(in); err != nil {
			return err
		}
		t.entries[i] = mac
	}
	for i, mac := range t.entries {
		if mac == (packet.MAC{}) || slices.Contains(wanted, mac) {
			continue
		}
		if err := v.run(l2Command(prm.OpDeleteL2TableEntry, i)); err != nil {
			return err
		}
		t.entries[i] = packet.MAC{}
	}
	return nil
}

func l2Command(op prm.Opcode, index int) []byte {
	in := prm.SetL2In.Command(op, 0)
	prm.SetL2Index.Set(in, uint32(index))
	return in
}

package afxdp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	probe "github.com/cilium/ebpf/features"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/steer"
)

// counterPlaces leaves room to spare. Counters are used in rotation, as a program that
// has just been replaced may still add to that of a removed rule.
const counterPlaces = 2 * steer.MaxRules

// ruleTable holds the flow rules that a port has in the XDP program.
type ruleTable struct {
	list        []*rule   // in the order that they are tried
	counters    *ebpf.Map // nil before the first rule
	lastCounter uint32
	filter      *ethdev.Filter // nil if it passes everything
}

type rule struct {
	steer.Rule
	device         *device
	priority, tier int
	zero           steer.Counter // what its counter held before
}

func (d *device) Isolated() bool { return d.setup.Isolated }

// owner is the port's number in the program.
func (d *device) owner() uint32 { return uint32(d.setup.Port) + 1 }

// classifies reports whether the program has code for this port. It needs the commons.
func (d *device) classifies() bool { return d.setup.Isolated || len(d.rules.list) > 0 }

// admitted returns a map of what the port's filter lists, or nil if no rule needs one.
// It needs the commons.
func (d *device) admitted() (*ebpf.Map, error) {
	f := d.rules.filter
	if f == nil || len(d.rules.list) == 0 {
		return nil, nil
	}
	var keys []steer.Member
	for _, mac := range slices.Concat(f.Unicast, f.Multicast, []packet.MAC{d.State().MAC, {0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}) {
		keys = append(keys, steer.Address(mac))
	}
	for _, id := range f.VLANs {
		keys = append(keys, steer.VLAN(id))
	}
	spec := &ebpf.MapSpec{Name: "gopmd_admitted", Type: ebpf.Hash, KeySize: uint32(len(steer.Member{})), ValueSize: 1, MaxEntries: uint32(len(keys))}
	for _, key := range keys {
		spec.Contents = append(spec.Contents, ebpf.MapKV{Key: key, Value: uint8(0)})
	}
	return ebpf.NewMap(spec)
}

// describe needs the commons.
func (d *device) describe(admitted *ebpf.Map) steer.Port {
	port := steer.Port{Owner: d.owner(), Isolated: d.setup.Isolated}
	for _, r := range d.rules.list {
		port.Rules, port.Counters = append(port.Rules, r.Rule), d.rules.counters.FD()
	}
	if f := d.rules.filter; admitted != nil {
		port.Admission = steer.Admission{Addresses: !f.Promiscuous, VLANs: len(f.VLANs) > 0, AllMulticast: f.AllMulticast, Members: admitted.FD()}
	}
	return port
}

// followMAC has the rules see the frames for the interface's new address.
func (d *device) followMAC() error {
	d.shared.Lock()
	defer d.shared.Unlock()
	if !d.running || d.rules.filter == nil || len(d.rules.list) == 0 {
		return nil
	}
	return d.reload()
}

// SetMAC does not wait for the interface's event.
func (d *device) SetMAC(mac packet.MAC) error {
	if err := d.Interface.SetMAC(mac); err != nil {
		return err
	}
	return d.followMAC()
}

func (d *device) CheckRule(r flow.Rule, _ int) error {
	d.shared.Lock()
	defer d.shared.Unlock()
	return d.checkRule(&r)
}

// checkRule needs the commons.
func (d *device) checkRule(r *flow.Rule) error {
	total := 0
	for _, user := range d.program.users {
		total += len(user.rules.list)
	}
	switch {
	case d.options.ownProgram():
		return errors.New("the XDP program is your own")
	case r.Marked:
		return errors.New("XDP cannot mark a packet with every driver")
	case len(r.Queues) > 1 || len(r.Queues) == 1 && d.setup.RxQueues > 1:
		return errors.New("XDP cannot move a packet to another queue")
	case total >= steer.MaxRules:
		return fmt.Errorf("the XDP program of interface %q has %d rules, which is its limit", d.Name, total)
	}
	return checkKernel()
}

var checkKernel = sync.OnceValue(func() error {
	err := probe.HaveProgramHelper(ebpf.XDP, asm.FnXdpLoadBytes)
	if err == nil {
		_, err = btf.LoadKernelSpec()
	}
	if errors.Is(err, ebpf.ErrNotSupported) {
		return fmt.Errorf("rules in XDP need Linux 5.18 or later, built with CONFIG_DEBUG_INFO_BTF: %w", err)
	}
	return nil // loading the program will tell
})

func (d *device) AddRule(r flow.Rule, tier int) (_ ethdev.OffloadedRule, err error) {
	d.shared.Lock()
	defer d.shared.Unlock()
	if err := d.checkRule(&r); err != nil { // another port of the interface may have taken the room
		return nil, err
	}
	t := &d.rules
	if t.counters == nil {
		t.counters, err = ebpf.NewMap(&ebpf.MapSpec{Name: "gopmd_counters", Type: ebpf.PerCPUArray,
			KeySize: 4, ValueSize: uint32(binary.Size(steer.Counter{})), MaxEntries: 1 + counterPlaces})
	}
	added := &rule{Rule: steer.Rule{Match: r.Match, Drop: r.Drop}, device: d, priority: r.Priority, tier: tier}
	if err == nil && r.Count {
		added.Counter = t.freeCounter()
		added.zero, err = t.read(added.Counter)
	}
	if err != nil {
		return nil, d.Error("making a rule's counter", err, needs...)
	}
	list := append(slices.Clone(t.list), added)
	slices.SortStableFunc(list, func(a, b *rule) int { return cmp.Or(a.priority-b.priority, a.tier-b.tier) })
	if err := d.setRules(list); err != nil {
		return nil, err
	}
	return added, nil
}

// setRules needs the commons.
func (d *device) setRules(list []*rule) error {
	old := d.rules.list
	d.rules.list = list
	err := d.reload()
	if err != nil {
		d.rules.list = old
	}
	return err
}

func (t *ruleTable) freeCounter() uint32 {
	for {
		t.lastCounter = t.lastCounter%counterPlaces + 1
		if !slices.ContainsFunc(t.list, func(r *rule) bool { return r.Counter == t.lastCounter }) {
			return t.lastCounter
		}
	}
}

func (t *ruleTable) read(place uint32) (sum steer.Counter, err error) {
	var perCPU []steer.Counter
	err = t.counters.Lookup(place, &perCPU)
	for _, c := range perCPU {
		sum.Packets += c.Packets
		sum.Bytes += c.Bytes
	}
	return sum, err
}

func (t *ruleTable) drops() uint64 {
	if t.counters == nil {
		return 0
	}
	dropped, _ := t.read(0) // after a failure, the Port keeps its last reading
	return dropped.Packets
}

func (r *rule) Count() (packets, bytes uint64, err error) {
	if r.Counter == 0 {
		return 0, 0, nil
	}
	now, err := r.device.rules.read(r.Counter)
	if err != nil {
		return 0, 0, r.device.Error("reading a rule's counter", err)
	}
	return now.Packets - r.zero.Packets, now.Bytes - r.zero.Bytes, nil
}

func (r *rule) Remove() error {
	d := r.device
	d.shared.Lock()
	defer d.shared.Unlock()
	return d.setRules(slices.DeleteFunc(slices.Clone(d.rules.list), func(other *rule) bool { return other == r }))
}

package afxdp

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/ethtool"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/netdev"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/steer"
)

// errOccupied says that somebody else's program is on the interface.
var errOccupied = errors.New("it has another XDP program (see ip link): end the process that attached it, " +
	"remove it with ip link set dev IFACE xdp off, or name its XSKMAP with dp_path")

// program is the XDP program in front of one or more ports.
type program struct {
	sockets *ebpf.Map
	owners  *ebpf.Map // which port serves each queue; nil if the program is the user's
	link    link.Link // nil if the program is the user's
	filter  steer.Filter
	native  bool
	// vlanFunc, if not 0, is how it learns of stripped VLAN tags, to put them back.
	vlanFunc btf.TypeID

	// Guarded by the commons.
	id        ebpf.ProgramID
	users     []*device
	turnedOff []string // offloads, to be turned on again
	deferred  []uint32 // the pollers that it made coalesce
}

// attached returns the interface's program, or 0, and whether it may run in its driver.
func (d *device) attached() (id ebpf.ProgramID, native bool, err error) {
	state, err := netlink.LinkByIndex(d.Index)
	if err != nil {
		return 0, false, d.Error("looking for an XDP program", err)
	}
	if xdp := state.Attrs().Xdp; xdp != nil {
		return ebpf.ProgramID(xdp.ProgId), xdp.AttachMode != nl.XDP_ATTACHED_SKB, nil
	}
	return 0, true, nil
}

// useMap stands in for a program that the user attaches.
func (d *device) useMap() (err error) {
	p := &program{users: []*device{d}}
	if _, p.native, err = d.attached(); err != nil {
		return err
	}
	if d.options.Map != nil {
		if p.sockets, err = d.options.Map.Clone(); err != nil {
			err = fmt.Errorf("%w; keep Options.Map open if the port is to start again", err)
		}
	} else if p.sockets, err = ebpf.LoadPinnedMap(d.options.MapPath, nil); err != nil {
		err = fmt.Errorf("%.200q must be a map pinned in a BPF file system: %w", d.options.MapPath, err)
	}
	if err != nil {
		return d.Error("opening your XSKMAP", err, netif.BPF)
	}
	d.program = p
	if p.sockets.Type() != ebpf.XSKMap {
		return fmt.Errorf("interface %q: your map is of type %v: give one of BPF_MAP_TYPE_XSKMAP", d.Name, p.sockets.Type())
	}
	if need := d.options.StartQueue + d.setup.RxQueues; int64(p.sockets.MaxEntries()) < int64(need) {
		return fmt.Errorf("interface %q: your map has no slot for queue %d: give it %d entries", d.Name, need-1, need)
	}
	return nil
}

// attach joins the program of a port on other queues of the interface, or attaches a new one.
func (d *device) attach() error {
	d.shared.Lock()
	defer d.shared.Unlock()
	id, _, err := d.attached()
	if err != nil {
		return err
	}
	filter, mode := d.options.Filter.ranges(), d.options.Mode
	if i := slices.IndexFunc(d.shared.programs, func(p *program) bool { return p.id == id }); i >= 0 {
		p := d.shared.programs[i]
		if !reflect.DeepEqual(p.filter, filter) || mode != ModeAuto && p.native != (mode == ModeNative) {
			return fmt.Errorf("interface %q: ports on one interface share its XDP program: give them the same mode and filter", d.Name)
		}
		for _, user := range p.users {
			err = errors.Join(err, user.yield(d))
		}
		d.endCoalescing(p)
		if d.program, p.users = p, append(p.users, d); err == nil && d.setup.Isolated {
			err = d.reload()
		}
		return err
	}
	if id != 0 {
		// Busy, since it may be that of a process on its way out.
		return fmt.Errorf("interface %q: %w: %w", d.Name, unix.EBUSY, errOccupied)
	}
	p := &program{filter: filter, users: []*device{d}}
	byQueue := func(name string, kind ebpf.MapType) (*ebpf.Map, error) {
		return ebpf.NewMap(&ebpf.MapSpec{Name: name, Type: kind, KeySize: 4, ValueSize: 4, MaxEntries: uint32(d.RxQueues)})
	}
	if p.sockets, err = byQueue("gopmd_xsks", ebpf.XSKMap); err == nil {
		p.owners, err = byQueue("gopmd_owners", ebpf.Array)
	}
	if err == nil {
		err = d.coalescing(p, d.load)
	} else if errors.Is(err, os.ErrPermission) {
		err = unix.EPERM // without the library's guess at the cause
	}
	if err != nil {
		return errors.Join(d.Error("attaching the XDP program", err, needs...), p.sockets.Close(), p.owners.Close())
	}
	d.shared.programs = append(d.shared.programs, p)
	d.program = p
	return nil
}

func (d *device) load(p *program) error {
	if d.options.Mode != ModeGeneric {
		if netdev.ReportsVLAN(d.Index) {
			p.vlanFunc = steer.VLANFunc()
		}
		loaded, err := d.compile(p)
		if err != nil && p.vlanFunc != 0 { // without its JIT compiler, the kernel cannot make the call
			p.vlanFunc = 0
			loaded, err = d.compile(p)
		}
		if err != nil {
			return err
		}
		defer loaded.Close() // the link holds it
		p.link, err = link.AttachXDP(link.XDPOptions{Program: loaded, Interface: d.Index, Flags: link.XDPDriverMode})
		if p.native = err == nil; p.native || errors.Is(err, os.ErrPermission) {
			return err
		}
		channels, _ := ethtool.Channels(d.control, d.Name) // zeros if the driver does not say
		remedy := nativeRemedy(err, d.Name, d.driver, d.State().MTU, channels)
		if d.options.Mode == ModeNative {
			return fmt.Errorf("its driver refuses native mode: %w; %s, or use mode=skb", err, remedy)
		}
		d.log.Warn().AnErr("cause", err).Msg("using the slower generic mode; for native mode, " + remedy)
	}
	p.vlanFunc = 0
	loaded, err := d.compile(p)
	if err != nil {
		return err
	}
	defer loaded.Close()
	p.link, err = link.AttachXDP(link.XDPOptions{Program: loaded, Interface: d.Index, Flags: link.XDPGenericMode})
	return err
}

// compile hands the kernel the program's code, and sets its id. It needs the commons,
// and the interface's namespace.
func (d *device) compile(p *program) (*ebpf.Program, error) {
	config := steer.Config{Sockets: p.sockets.FD(), Filter: p.filter, Owners: p.owners.FD(), VLANFunc: p.vlanFunc}
	for _, user := range p.users {
		if user.classifies() {
			members, err := user.admitted()
			if err != nil {
				return nil, err
			}
			defer members.Close() // the program holds it
			config.Ports = append(config.Ports, user.describe(members))
		}
	}
	spec := &ebpf.ProgramSpec{
		Name: steer.Name, Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: steer.Program(config),
		License:      "Dual BSD/GPL", // as the kernel demands of a program that calls its functions
	}
	if p.vlanFunc != 0 {
		spec.Flags, spec.Ifindex = spec.Flags|unix.BPF_F_XDP_DEV_BOUND_ONLY, uint32(d.Index)
	}
	loaded, err := ebpf.NewProgram(spec)
	if errors.Is(err, unix.EINVAL) && p.vlanFunc == 0 { // before Linux 5.18
		spec.Flags = 0
		loaded, err = ebpf.NewProgram(spec)
	}
	if errors.Is(err, unix.EACCES) && len(p.filter.Protocols)+len(p.filter.Ports) > 0 {
		err = fmt.Errorf("%w; on this kernel, filter_proto and filter_port also need cap_perfmon, which isolated mode does not", err)
	}
	if err != nil {
		return nil, err
	}
	info, err := loaded.Info()
	if err != nil {
		return nil, errors.Join(err, loaded.Close())
	}
	p.id, _ = info.ID() // known since Linux 4.13
	return loaded, nil
}

// reload swaps the program for one with the present rules of its ports. Every packet
// meets either the old one or the new. It needs the commons.
func (d *device) reload() error {
	if d.Gone() { // and the program with it
		return nil
	}
	p := d.program
	old := p.id
	err := netdev.In(d.namespace, func() error {
		loaded, err := d.compile(p)
		if err != nil {
			return err
		}
		defer loaded.Close()
		return p.link.Update(loaded)
	})
	if err != nil {
		p.id = old
	}
	return d.Error("replacing the XDP program", err, needs...)
}

// nativeRemedy says what may make a driver accept the program that it refused with err.
func nativeRemedy(err error, name, driver string, mtu int, c ethtool.ChannelCounts) string {
	const enaMaxMTU = 3498 // ENA_XDP_MAX_MTU, with 4 KiB pages
	lowerMTU := fmt.Sprintf("lower the MTU from %d, as in ip link set dev %q mtu 1500", mtu, name)
	halve := fmt.Sprintf("leave half of the queues to XDP with ethtool -L %q combined %d", name, max(c.MaxCombined/2, 1))
	crowded := 2*c.Combined > c.MaxCombined
	switch {
	case driver == "ena" && crowded && mtu > enaMaxMTU:
		return halve + ", and " + lowerMTU
	case driver == "ena" && crowded:
		return halve
	case mtu > 1500 && driver != "":
		return lowerMTU
	case errors.Is(err, unix.EOPNOTSUPP):
		return "choose an interface whose driver has XDP"
	}
	return "see dmesg for the driver's reason, and try fewer queues (ethtool -L)"
}

// detach removes the program after its last port.
func (d *device) detach() error {
	p := d.program
	d.shared.Lock()
	defer d.shared.Unlock()
	if p.users = slices.DeleteFunc(p.users, func(user *device) bool { return user == d }); len(p.users) > 0 {
		if d.classifies() {
			return d.reload()
		}
		return nil
	}
	d.shared.programs = slices.DeleteFunc(d.shared.programs, func(other *program) bool { return other == p })
	if p.link == nil {
		return p.sockets.Close()
	}
	defer d.restoreOffloads()
	// A child between fork and exec has a copy of the descriptor, so closing is not enough.
	return errors.Join(p.link.Detach(), p.link.Close(), p.sockets.Close(), p.owners.Close())
}

package afxdp

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/steer"
)

// errOccupied says that somebody else's program is on the interface.
var errOccupied = errors.New("it has another XDP program (see ip link): end the process that attached it, " +
	"remove it with ip link set dev IFACE xdp off, or name its XSKMAP with dp_path")

// program is the XDP program in front of one or more ports.
type program struct {
	sockets *ebpf.Map
	link    link.Link // nil if the program is the user's
	id      ebpf.ProgramID
	rules   steer.Rules
	native  bool
	users   int // guarded by the commons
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
	p := &program{users: 1}
	if _, p.native, err = d.attached(); err != nil {
		return err
	}
	if d.options.Map != nil {
		p.sockets, err = d.options.Map.Clone()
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
	rules, mode := d.options.Filter.rules(), d.options.Mode
	if i := slices.IndexFunc(d.shared.programs, func(p *program) bool { return p.id == id }); i >= 0 {
		p := d.shared.programs[i]
		if !reflect.DeepEqual(p.rules, rules) || mode != ModeAuto && p.native != (mode == ModeNative) {
			return fmt.Errorf("interface %q: ports on one interface share its XDP program: give them the same mode and filter", d.Name)
		}
		p.users++
		d.program = p
		return nil
	}
	if id != 0 {
		// Busy, since it may be that of a process on its way out.
		return fmt.Errorf("interface %q: %w: %w", d.Name, unix.EBUSY, errOccupied)
	}
	p := &program{rules: rules, users: 1}
	if p.sockets, err = ebpf.NewMap(&ebpf.MapSpec{Name: "gopmd_xsks", Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: uint32(d.RxQueues)}); err == nil {
		err = d.coalescing(p, d.load)
	} else if errors.Is(err, os.ErrPermission) {
		err = unix.EPERM // without the library's guess at the cause
	}
	if err != nil {
		return errors.Join(d.Error("attaching the XDP program", err, needs...), p.sockets.Close())
	}
	d.shared.programs = append(d.shared.programs, p)
	d.program = p
	return nil
}

func (d *device) load(p *program) error {
	spec := &ebpf.ProgramSpec{
		Name: "gopmd_steer", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: steer.Program(p.sockets.FD(), p.rules), License: "BSD",
	}
	loaded, err := ebpf.NewProgram(spec)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.18
		spec.Flags = 0
		loaded, err = ebpf.NewProgram(spec)
	}
	if err != nil {
		return err
	}
	defer loaded.Close() // the link holds it
	info, err := loaded.Info()
	if err != nil {
		return err
	}
	p.id, _ = info.ID() // known since Linux 4.13
	if d.options.Mode != ModeGeneric {
		p.link, err = link.AttachXDP(link.XDPOptions{Program: loaded, Interface: d.Index, Flags: link.XDPDriverMode})
		if p.native = err == nil; p.native || errors.Is(err, os.ErrPermission) {
			return err
		}
		if d.options.Mode == ModeNative {
			return fmt.Errorf("its driver refuses native mode at MTU %d: %w; lower the MTU, or use mode=skb", d.Interface.Info().MTU, err)
		}
		d.log.Warn().AnErr("cause", err).Msg("no native XDP on this interface, or at its MTU; using the slower generic mode")
	}
	p.link, err = link.AttachXDP(link.XDPOptions{Program: loaded, Interface: d.Index, Flags: link.XDPGenericMode})
	return err
}

// detach removes the program after its last port.
func (d *device) detach() error {
	p := d.program
	d.shared.Lock()
	defer d.shared.Unlock()
	if p.users--; p.users > 0 {
		return nil
	}
	d.shared.programs = slices.DeleteFunc(d.shared.programs, func(other *program) bool { return other == p })
	if p.link == nil {
		return p.sockets.Close()
	}
	// A child between fork and exec has a copy of the descriptor, so closing is not enough.
	return errors.Join(p.link.Detach(), p.link.Close(), p.sockets.Close())
}

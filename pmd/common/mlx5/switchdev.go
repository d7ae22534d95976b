package mlx5

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// In switchdev mode a function's queues are not wired to the physical port. The
// function manages an e-switch, receives whatever that does not forward, and sends
// where its rules say. Only the kernel's driver sets that mode, so a function on
// vfio-pci is never in it; see findFirmware for BlueField's Arm side.

// maxSwitchPorts is the most that a vport's number allows.
const maxSwitchPorts = 1 << 16

// switchPort is the e-switch's port that an Ethernet port stands for.
type switchPort struct {
	mlx5abi.PortInfo
	manager uint32 // the function's own vport
	merged  bool   // the e-switches of the adapter's functions reach each other
}

// PortLister returns the names of an RDMA device's network interfaces, by port.
type PortLister func(device string) (map[uint32]string, error)

// representorName matches a representor's phys_port_name. That of the host's own
// function ends with the function, or in NVIDIA's kernels with "hpf".
var representorName = regexp.MustCompile(`^(c\d+)?(pf\d+)?([vs]f\d+|hpf)?$`)

func (b *devx) queryPort(port uint32) (mlx5abi.PortInfo, error) {
	out := uverbs.Blank[mlx5abi.PortInfo]()
	err := b.verbs.Call(mlx5abi.QueryPort).Uint32(mlx5abi.PortNumber, port).Out(mlx5abi.PortResult, out).Do()
	return uverbs.Decode[mlx5abi.PortInfo](out), err
}

// inSwitchdevMode asks mlx5_ib, which names a port's vport in that mode only. Before
// Linux 5.14 it cannot be asked, and the mode shows only in the representors. The
// physical port's own name and switch id are the same in both modes.
func (b *devx) inSwitchdevMode() (bool, error) {
	switch info, err := b.queryPort(localPort); {
	case err == nil:
		return info.Flags&mlx5abi.PortHasVport != 0, nil
	case errors.Is(err, unix.EOPNOTSUPP): // that mode, with no representor on the port
		return true, nil
	case !errors.Is(err, unix.EPROTONOSUPPORT):
		return false, b.fail("ask for the e-switch's mode", err)
	}
	return slices.ContainsFunc(b.function.info.Interfaces, func(name string) bool {
		port := portName(b.sysfs.host, name)
		return port != "" && representorName.MatchString(port)
	}), nil
}

func portName(h host.Host, netdev string) string {
	name, _ := host.ReadText(h, path.Join(netClass, netdev, "phys_port_name")) // few interfaces have one
	return name
}

// refuseSwitchdev is for what needs the function wired to its port.
func (b *devx) refuseSwitchdev(what string) error {
	switchdev, err := b.inSwitchdevMode()
	if switchdev {
		return fmt.Errorf("%s in switchdev mode: %w; use one of its virtual functions or sub-functions, "+
			"or run: devlink dev eswitch set %s mode legacy", what, errors.ErrUnsupported, b.function.devlinkName())
	}
	return err
}

// switchPorts returns the RDMA device's ports that stand for a vport.
func (b *devx) switchPorts() (map[uint32]mlx5abi.PortInfo, error) {
	ports := map[uint32]mlx5abi.PortInfo{}
	for port := uint32(1); port <= maxSwitchPorts; port++ {
		switch info, err := b.queryPort(port); {
		case err == nil:
			ports[port] = info
		case errors.Is(err, unix.EINVAL): // there are no more
			return ports, nil
		case errors.Is(err, unix.EPROTONOSUPPORT):
			return nil, fmt.Errorf("%w; Linux 5.14 and later can do it", b.refuseSwitchdev("Ethernet on this kernel"))
		case !errors.Is(err, unix.EOPNOTSUPP):
			return nil, b.fail("list the e-switch's ports", err)
		}
	}
	return ports, nil
}

// findSwitchPort returns nil in legacy mode. For a representor it also returns the interface.
func (b *devx) findSwitchPort(list PortLister) (_ *switchPort, netdev string, err error) {
	f := b.function
	switchdev, err := b.inSwitchdevMode()
	if err == nil && !switchdev && f.name.Representor != "" {
		err = fmt.Errorf("it has no representors in legacy mode; run: devlink dev eswitch set %s mode switchdev", f.devlinkName())
	}
	if err != nil || !switchdev {
		return nil, "", err
	}
	ports, err := b.switchPorts()
	if err != nil {
		return nil, "", err
	}
	caps, err := queryPage(b.exec, prm.CapTypeSwitch)
	if err != nil {
		return nil, "", err
	}
	p, uplink := &switchPort{merged: prm.SwitchCapMerged.Get(caps)}, uint32(0)
	for _, port := range slices.Backward(slices.Sorted(maps.Keys(ports))) { // the function's own come first
		switch ports[port].Vport {
		case 0: // has a representor only on BlueField's Arm side
			p.manager = prm.VportEmbeddedCPU
		case prm.VportUplink:
			uplink = port
		}
	}
	if prm.SwitchCapManagerKnown.Get(caps) {
		p.manager = prm.SwitchCapManager.Get(caps)
	}
	port := uplink
	if f.name.Representor != "" {
		port, netdev, err = b.findRepresentor(ports, list)
	} else if uplink == 0 {
		err = errors.New("its e-switch shows no physical port: see dmesg")
	}
	p.PortInfo = ports[port]
	return p, netdev, err
}

// findRepresentor takes a name without a pf to be one of this function's.
func (b *devx) findRepresentor(ports map[uint32]mlx5abi.PortInfo, list PortLister) (port uint32, netdev string, err error) {
	if list == nil {
		return 0, "", errors.New("a representor is only an Ethernet port")
	}
	netdevs, err := list(b.sysfs.device.Name)
	if err != nil {
		return 0, "", err
	}
	f := b.function
	wanted, ownID := representorName.FindStringSubmatch(f.name.Representor), prm.CapVHCAID.Get(f.caps.Page(prm.CapTypeGeneral))
	var all, matching []string
	for _, n := range slices.Sorted(maps.Keys(ports)) {
		is := representorName.FindStringSubmatch(portName(b.sysfs.host, netdevs[n]))
		if is == nil || is[0] == "" {
			continue
		}
		if is[3] == "" {
			is[3] = "hpf"
		}
		if is[1] == "" {
			is[1] = "c0"
		}
		name, own := is[1]+is[2]+is[3], ports[n].Flags&mlx5abi.PortHasOwner == 0 || uint32(ports[n].Owner) == ownID
		all = append(all, name)
		if wanted[3] == is[3] && (wanted[2] == is[2] || wanted[2] == "" && own) && (wanted[1] == is[1] || wanted[1] == "") {
			port, netdev, matching = n, netdevs[n], append(matching, name)
		}
	}
	switch len(matching) {
	case 0:
		return 0, "", fmt.Errorf("no such representor in this network namespace; there are %d: %v", len(all), all[:min(len(all), 16)])
	case 1:
		return port, netdev, nil
	}
	return 0, "", fmt.Errorf("several representors have that name: choose among %v", matching)
}

// matchSource narrows a rule to the frames that came from the port, by the mark
// that the kernel gives them if it gives one.
func (p *switchPort) matchSource(rule Rule) {
	if p.Flags&mlx5abi.PortHasRegC0 != 0 {
		prm.Misc2RegC0.Set(prm.MatchMisc2.In(rule.Mask), p.RegC0Mask)
		prm.Misc2RegC0.Set(prm.MatchMisc2.In(rule.Value), p.RegC0&p.RegC0Mask)
		return
	}
	matchWhole(rule, prm.MiscSourcePort, uint32(p.Vport))
}

// matchWhole adds a field of prm.Misc to a rule.
func matchWhole(rule Rule, field prm.Field, value uint32) {
	field.Set(prm.MatchMisc.In(rule.Mask), field.Max())
	field.Set(prm.MatchMisc.In(rule.Value), value)
}

// newExit makes a table of the e-switch that sends every frame to the port. A rule
// in the kernel's root table can lead to a table, but not to a port.
func (b *devx) newExit(parts *Closers) (*Table, error) {
	caps, err := queryPage(b.exec, prm.CapTypeSwitchTables)
	if err != nil {
		return nil, err
	}
	create := func(in []byte) (Object, error) {
		object, err := b.create(in, prm.Out.New())
		if err == nil {
			parts.Push(object)
		}
		return object, err
	}
	in := tableCommand(prm.CreateTableIn, prm.OpCreateFlowTable, prm.TableFDB, 0)
	prm.CreateTableLevel.Set(in, prm.FlowPropMaxLevel.Get(prm.SwitchTablesCapFDB.In(caps))-1)
	table, err := create(in)
	if err != nil {
		return nil, err
	}
	group, err := create(tableCommand(prm.CreateGroupIn, prm.OpCreateFlowGroup, prm.TableFDB, table.Number()))
	if err != nil {
		return nil, err
	}
	in = tableCommand(prm.SetFlowIn, prm.OpSetFlowTableEntry, prm.TableFDB, table.Number())
	flow, to, p := prm.SetFlowContext.In(in), prm.Dest.New(), b.switchPort
	prm.FlowGroupID.Set(flow, group.Number())
	prm.FlowAction.Set(flow, prm.ActionForward)
	prm.FlowDestCount.Set(flow, 1)
	prm.DestType.Set(to, prm.DestVport)
	prm.DestID.Set(to, uint32(p.Vport))
	if p.merged && p.Flags&mlx5abi.PortHasOwner != 0 {
		prm.DestOwnerValid.Set(to, true)
		prm.DestOwner.Set(to, uint32(p.Owner))
	}
	_, err = create(append(in, to...))
	return &Table{object: table}, err
}

// ConnectSenders leads the frames of send queues to the port, until the result is
// closed. That takes rules only in switchdev mode.
func (d *Device) ConnectSenders(queues []uint32) (_ io.Closer, err error) {
	parts := new(Closers)
	b, ok := d.backend.(*devx)
	if !ok || b.switchPort == nil {
		return parts, nil
	}
	defer parts.CloseIfFailed(&err)
	exit, err := b.newExit(parts)
	if err != nil {
		return nil, fmt.Errorf("making a table in the e-switch: %w", err)
	}
	for _, queue := range queues {
		rule := Rule{Mask: prm.Match.New(), Value: prm.Match.New(), Table: exit}
		matchWhole(rule, prm.MiscSourceSQ, queue)
		matchWhole(rule, prm.MiscSourcePort, b.switchPort.manager) // another function's queue may have that number
		flow, err := b.addFlow(mlx5abi.TableFDB, rule)
		if err != nil {
			return nil, fmt.Errorf("leading a transmit queue through the e-switch: %w", err)
		}
		parts.Push(flow)
	}
	return parts, nil
}

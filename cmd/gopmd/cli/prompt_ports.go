package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

func (p *prompt) stopPort(port *promptPort, _ []string) error {
	port.endTrace()
	err := port.Stop()
	if err == nil {
		p.printf("Port %d is stopped\n", port.number)
	}
	return err
}

func (p *prompt) startPort(port *promptPort, _ []string) error {
	if err := p.restart(port); err != nil {
		return err
	}
	p.printf("Port %d: %s\n", port.number, upperMAC(port.MAC()))
	return nil
}

// restart starts a port, unless it is running.
func (p *prompt) restart(port *promptPort) error {
	if !port.Stopped() {
		return nil
	}
	config := p.options.ports
	config.Isolated = port.isolated
	err := p.session.StartPort(p.ctx, port.number, config, p.options.plan())
	if port.Stopped() {
		return err
	}
	port.cleared.forgetGone(p.read(port))
	if err := p.beginTrace(port); err != nil { // a capture has taken the port, which runs all the same
		fmt.Fprintf(p.messages, "The packets of port %d will not be printed: %v\n", port.number, err)
	}
	return err
}

func (p *prompt) setQueues(args []string) error {
	if slices.ContainsFunc(p.ports, func(port *promptPort) bool { return !port.Stopped() }) {
		return errors.New(`the ports are running: first give "port stop all"`)
	}
	option, value := args[0], args[1]
	if _, err := parseArgument(value, 1, math.MaxInt32); err != nil {
		return err
	}
	config := &p.options.ports
	before, isDepth := *config, strings.HasSuffix(option, "d")
	if isDepth {
		config.Depth = 0 // the options only raise it
	}
	if err := p.flags.Lookup(option).Value.Set(value); err != nil {
		*config = before
		return badArgument(value, err)
	}
	if isDepth { // the larger serves both directions
		p.depths[option] = config.Depth
		config.Depth = max(p.depths["rxd"], p.depths["txd"])
	}
	return nil
}

func (p *prompt) setMaxFrame(args []string) error {
	length, err := parseArgument(args[0], minMTU+headerAndFCS, math.MaxUint16+headerAndFCS)
	if err != nil {
		return err
	}
	return onPorts((*prompt).setMTU)(p, []string{"all", strconv.Itoa(length - headerAndFCS)})
}

func (*prompt) setMTU(port *promptPort, args []string) error {
	mtu, err := parseArgument(args[0], minMTU, math.MaxUint16)
	if err != nil {
		return err
	}
	return port.SetMTU(mtu)
}

func setLink(up bool) func(*prompt, *promptPort, []string) error {
	return func(_ *prompt, port *promptPort, _ []string) error { return port.SetLinkUp(up) }
}

func (*prompt) setPromiscuous(port *promptPort, args []string) error {
	return port.SetPromiscuous(args[0] == "on")
}

func (*prompt) setAllMulticast(port *promptPort, args []string) error {
	filter := port.Filter()
	filter.AllMulticast = args[0] == "on"
	return port.SetFilter(filter)
}

func (p *prompt) changeAddress(args []string) error {
	var mac packet.MAC
	if mac.UnmarshalText([]byte(withLeadingZeros(args[2]))) != nil {
		return badArgument(args[2], errors.New("give an address, as in 02:00:00:00:00:01"))
	}
	return onPorts(func(_ *prompt, port *promptPort, _ []string) error {
		if args[0] == "set" {
			return port.SetMAC(mac)
		}
		filter := port.Filter()
		list := &filter.Unicast
		if mac.IsMulticast() {
			list = &filter.Multicast
		}
		*list = listed(*list, mac, args[0] == "add")
		return port.SetFilter(filter)
	})(p, args[1:])
}

// listed returns a copy of list, with or without an item.
func listed[T comparable](list []T, item T, with bool) []T {
	list = slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
	if with {
		return append(list, item)
	}
	return list
}

func (p *prompt) filterVLANs(args []string) error {
	return onPorts(func(_ *prompt, port *promptPort, _ []string) error {
		return port.setVLANs(args[0] == "on", port.vlans)
	})(p, args[1:])
}

func (p *prompt) changeVLAN(args []string) error {
	const maxVLAN = 4095
	vlan, err := parseArgument(args[1], 0, maxVLAN)
	if err != nil {
		return err
	}
	return onPorts(func(_ *prompt, port *promptPort, _ []string) error {
		return port.setVLANs(filtersVLANs(port.Filter()), listed(port.vlans, uint16(vlan), args[0] == "add"))
	})(p, args[2:])
}

func filtersVLANs(filter ethdev.Filter) bool { return len(filter.VLANs) > 0 }

// setVLANs remembers the list while the filter is off.
func (port *promptPort) setVLANs(on bool, vlans []uint16) error {
	filter := port.Filter()
	if filter.VLANs = nil; on {
		filter.VLANs = append([]uint16{0}, vlans...)
	}
	err := port.SetFilter(filter)
	if err == nil {
		port.vlans = vlans
	}
	return err
}

func upperMAC(mac packet.MAC) string { return strings.ToUpper(mac.String()) }

func linkWords(link ethdev.Link) (status, speed string) {
	switch status = map[bool]string{true: "up", false: "down"}[link.Up]; {
	case link.Mbps == 0:
		return status, "Unknown"
	case link.Mbps < 1000:
		return status, fmt.Sprint(link.Mbps, " Mbps")
	}
	return status, fmt.Sprint(float64(link.Mbps)/1000, " Gbps")
}

func (p *prompt) showInfo(port *promptPort, _ []string) error {
	const border = "*********************"
	info, link, filter := port.Info(), port.Link(), port.Filter()
	status, speed := linkWords(link)
	if link.Reason != "" {
		status += "\nLink down because: " + link.Reason
	}
	enabled := map[bool]string{true: "enabled", false: "disabled"}
	rx, tx := port.QueueCounts()
	p.printf(`
%s Infos for port %-2d %[1]s
MAC address: %[3]s
Device name: %s
Driver name: %s
Link status: %s
Link speed: %s
MTU: %d
Maximum MTU: %d
Promiscuous mode: %s
Allmulticast mode: %s
Further MAC addresses: %v
VLAN filter: %s %v
Isolated mode: %s
Current number of RX queues: %d
Current number of TX queues: %d
`, border, port.number, upperMAC(info.MAC), port.Name(), port.Driver(), status, speed, info.MTU, info.MaxMTU,
		enabled[filter.Promiscuous], enabled[filter.AllMulticast], slices.Concat(filter.Unicast, filter.Multicast),
		enabled[filtersVLANs(filter)], port.vlans, enabled[port.isolated], rx, tx)
	return nil
}

func (p *prompt) showSummary(args []string) error {
	ports, err := p.portsNamed(args[0])
	if err != nil {
		return err
	}
	const row = "%-4s %-17s %-12s %-14s %-8s %s\n"
	p.printf("Number of available ports: %d\n"+row, len(p.ports), "Port", "MAC Address", "Name", "Driver", "Status", "Link")
	for _, port := range ports {
		status, speed := linkWords(port.Link())
		p.printf(row, strconv.Itoa(port.number), upperMAC(port.MAC()), port.Name(), port.Driver(), status, speed)
	}
	return nil
}

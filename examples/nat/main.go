// Nat lets the IPv4 hosts behind its first port share one address on its second.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/nat"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // links the device models
	"github.com/gopmd/gopmd/telemetry"
	"github.com/gopmd/gopmd/telemetry/capture"
)

const synopsis = "nat [EAL options] -- --inside CIDR --outside CIDR [--gateway IP] [--forward tcp,PORT,IP:PORT]"

const inside, outside = 0, 1 // the links

type options struct {
	inside, outside netip.Prefix
	gateway         netip.Addr
	forwards        []nat.Forward
	connections     int
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("nat: ")
	if err := eal.Main(os.Args[1:], run); err != nil {
		log.Print(err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	ports, err := host.OpenPorts(rt, ethdev.Config{})
	if err != nil {
		return err
	}
	if len(ports) != 2 {
		return fmt.Errorf("name two devices, the inside one first, and not %d\n%w: %s", len(ports), eal.ErrUsage, synopsis)
	}
	config := host.Config{Router: true, Defragment: true, Addresses: []host.Address{{Link: inside, Prefix: o.inside}, {Link: outside, Prefix: o.outside}}}
	if o.gateway.IsValid() {
		config.Routes = []host.Route{host.DefaultRoute(o.gateway)}
	}
	h, err := host.New(rt, ports, config)
	if err != nil {
		return err
	}
	defer report(rt)
	defer h.Close()
	translator, err := nat.New(rt, h, nat.Config{Outside: outside, Forwards: o.forwards, Tracking: conntrack.Config{Connections: o.connections}})
	if err != nil {
		return err
	}
	_, telemetryErr := telemetry.Serve(rt, telemetry.Config{})
	if _, err := capture.Serve(rt, capture.Config{}); err != nil || telemetryErr != nil {
		log.Print("running without telemetry or capture: ", errors.Join(telemetryErr, err))
	}
	fmt.Printf("translating %v to %v\n", o.inside.Masked(), o.outside.Addr())

	return h.Run(ctx, func(w *host.Worker) error {
		for w.Running() {
			for link := range ports {
				local, transit := w.Receive(link)
				w.Refuse(translator.Forward(w, local, transit))
			}
		}
		return nil
	})
}

func parseOptions(args []string) (o options, err error) {
	flags := pflag.NewFlagSet("nat", pflag.ContinueOnError)
	flags.TextVar(&o.inside, "inside", netip.Prefix{}, "the NAT's address on the first port, as a `CIDR` such as 10.0.0.1/24")
	flags.TextVar(&o.outside, "outside", netip.Prefix{}, "its address on the second, as a `CIDR` such as 192.0.2.1/24")
	flags.TextVar(&o.gateway, "gateway", netip.Addr{}, "the `IP` address of the router to other networks")
	flags.IntVar(&o.connections, "connections", 1<<18, "how many connections fit")
	flags.Func("forward", "lead a port to a server inside, by a `RULE` such as tcp,8080,10.0.0.2:80; repeatable", o.addForward)
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("%.40q is no option", flags.Arg(0))
	case !o.inside.Addr().Is4() || !o.outside.Addr().Is4():
		return o, errors.New("give --inside and --outside an IPv4 address each, with its network's length")
	case o.inside.Overlaps(o.outside):
		return o, fmt.Errorf("%v and %v overlap: give each side a network of its own", o.inside, o.outside)
	case o.gateway.IsValid() && !o.outside.Contains(o.gateway):
		return o, fmt.Errorf("gateway %v is not in the outside network, %v", o.gateway, o.outside.Masked())
	}
	return o, nil
}

func (o *options) addForward(text string) error {
	words := strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " "))
	if len(words) == 3 {
		protocol, known := map[string]packet.Protocol{"tcp": packet.ProtocolTCP, "udp": packet.ProtocolUDP}[words[0]]
		port, portErr := strconv.ParseUint(words[1], 10, 16)
		if to, err := netip.ParseAddrPort(words[2]); known && portErr == nil && err == nil {
			o.forwards = append(o.forwards, nat.Forward{Protocol: protocol, Port: uint16(port), To: to})
			return nil
		}
	}
	return errors.New("write tcp or udp, the outside port and the server, as in tcp,8080,10.0.0.2:80")
}

// report prints the counters and drop reasons, which gopmd top shows while the NAT runs.
func report(rt *eal.Runtime) {
	for _, counter := range rt.Counters() {
		if n := counter.Total(); n > 0 && counter.IsDropReason() {
			fmt.Printf("dropped %d: %s\n", n, counter.Name())
		} else if n > 0 {
			fmt.Printf("%s: %d\n", counter.Name(), n)
		}
	}
}

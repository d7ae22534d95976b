package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/tunnel"
)

const synopsis = "tunnel [EAL options] -- --kind KIND --outside CIDR --remote IP [--id N] [--inside CIDR --far CIDR] [options]"

type options struct {
	tunnel.Config
	host                 host.Config
	esp, esn             bool
	outKey, inKey, state string
}

func parseOptions(args []string) (o options, err error) {
	var own netip.Prefix
	var insides []netip.Prefix
	var gateway netip.Addr
	flags := pflag.NewFlagSet("tunnel", pflag.ContinueOnError)
	flags.Func("kind", "the `KIND` of tunnel: vxlan, geneve, gre, ipip, gtpu or esp", o.setKind)
	flags.TextVar(&own, "outside", netip.Prefix{}, "this end's address on the second port, as a `CIDR` such as 192.0.2.1/24")
	flags.TextVar(&o.Remote, "remote", netip.Addr{}, "the peer's `IP` address")
	flags.TextVar(&gateway, "gateway", netip.Addr{}, "the `IP` address of the router that leads to the peer")
	flags.Func("inside", "route IP, with this address on the first port, as a `CIDR`; repeatable. Without it, frames are bridged", appendTo(&insides))
	flags.Func("far", "a network behind the peer, as a `CIDR`; repeatable", appendTo(&o.Far))
	flags.Uint32Var(&o.ID, "id", 0, "the VNI, or the GRE key, TEID or SPI that this end receives")
	flags.Uint32Var(&o.RemoteID, "remote-id", 0, "the GRE key, TEID or SPI to send, if it is not --id")
	flags.Uint16Var(&o.Port, "port", 0, "the UDP port, if it is not the standard one")
	flags.StringVar(&o.outKey, "out-key", "", "ESP: the `FILE` with the key to send with, in hexadecimal")
	flags.StringVar(&o.inKey, "in-key", "", "ESP: the `FILE` with the key to receive with")
	flags.StringVar(&o.state, "state", "", "ESP: the `FILE` that keeps the counters; the name of --out-key and .state by default")
	flags.BoolVar(&o.esn, "esn", false, "ESP: use extended sequence numbers")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, errors.New("a word is no option, and follows none") // which may be a key, and so is not shown
	case o.Kind == 0 && !o.esp || !own.IsValid() || !o.Remote.IsValid():
		return o, errors.New("give --kind, --outside and --remote")
	case o.Kind == tunnel.VXLAN && len(insides) > 0:
		return o, errors.New("vxlan bridges frames: leave out --inside")
	case len(insides) == 0 && (o.esp || o.Kind == tunnel.IPIP || o.Kind == tunnel.GTPU), (len(insides) == 0) != (len(o.Far) == 0):
		return o, errors.New("to route IP, give both --inside and --far")
	case o.esp && (o.outKey == "" || o.inKey == "" || o.Port != 0):
		return o, errors.New("esp needs the files --out-key and --in-key, and has no --port")
	case !o.esp && (o.outKey+o.inKey+o.state != "" || o.esn):
		return o, fmt.Errorf("%v encrypts nothing: use --kind esp, or leave out its options", o.Kind)
	}
	o.Ethernet, o.RemoteID, o.state = len(insides) == 0, cmp.Or(o.RemoteID, o.ID), cmp.Or(o.state, o.outKey+".state")
	o.host = host.Config{Router: true, Addresses: []host.Address{{Link: outside, Prefix: own}}}
	for _, address := range insides {
		o.host.Addresses = append(o.host.Addresses, host.Address{Link: inside, Prefix: address})
	}
	if gateway.IsValid() {
		o.host.Routes = []host.Route{host.DefaultRoute(gateway)}
	}
	return o, nil
}

func (o *options) setKind(text string) error {
	if o.Kind, o.esp = 0, strings.EqualFold(strings.TrimSpace(text), "esp"); !o.esp && o.Kind.UnmarshalText([]byte(text)) != nil {
		return errors.New("write vxlan, geneve, gre, ipip, gtpu or esp")
	}
	return nil
}

func appendTo(list *[]netip.Prefix) func(string) error {
	return func(text string) error {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return errors.New("write an address and its network's length, as in 10.0.0.0/24")
		}
		*list = append(*list, prefix)
		return nil
	}
}

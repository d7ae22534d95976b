package cli

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/internal/monitor/traffic"
)

func (o *genOptions) addFlags(f *pflag.FlagSet) {
	c := &o.config
	textFlag := func(dst encoding.TextUnmarshaler, name, help string) {
		f.Func(name, help, func(text string) error { return dst.UnmarshalText([]byte(text)) })
	}
	o.addNetworkFlags(f)
	f.BoolVar(&c.Both, "both", false, "send in both directions")
	textFlag(&c.From, "from", "source `ADDRESSES`: one, a range A-B or a network (default the first port's)")
	textFlag(&c.To, "to", "destination `ADDRESSES` (default the second port's, or a lone port's gateway)")
	textFlag(&c.FromPorts, "from-port", fmt.Sprintf("UDP or TCP source `PORTS`: one, or a range A-B (default %d)", gen.DefaultSourcePort))
	textFlag(&c.ToPorts, "to-port", fmt.Sprintf("UDP or TCP destination `PORTS` (default %d, echo)", gen.DefaultDestinationPort))
	f.BoolVar(&c.TCP, "tcp", false, "send TCP SYN segments in place of UDP")
	f.Func("size", "`BYTES` in a frame with its FCS: a number, a range A-B or imix; a list with --rfc2544 (default the smallest)", func(text string) error {
		for field := range strings.SplitSeq(text, ",") {
			var size gen.Size
			if err := size.UnmarshalText([]byte(field)); err != nil {
				return err
			}
			o.search.Sizes = append(o.search.Sizes, size)
		}
		return nil
	})
	f.StringVar(&o.pcap, "pcap", "", "replay this capture `FILE`, at its own pace or at --rate")
	textFlag(&c.Rate, "rate", fmt.Sprintf("`RATE` of each direction, as in 10k, 1.5Mpps, 100Mbit/s, 50%% or max (default %d)", gen.DefaultPPS))
	f.Func("link-speed", "the `BITS` a second that 100% stands for, as in 10G (default the port's own)", func(text string) error {
		var rate gen.Rate
		if rate.UnmarshalText([]byte(text)) == nil {
			c.LinkSpeed = rate.BPS
		}
		if bare, err := traffic.ParseAmount(text, ""); err == nil {
			c.LinkSpeed = bare
		}
		if c.LinkSpeed < 1e6 {
			return errors.New("give bits a second, from 1M, as in 100M or 10G")
		}
		return nil
	})
	f.Func("count", "send `N` frames in each direction, as in 2000 or 10M", func(text string) error {
		n, err := traffic.ParseAmount(text, "")
		if c.Count = uint64(n); err != nil || n < 1 || n > 1e15 || n != math.Trunc(n) {
			return errors.New("give a whole number from 1, as in 2000 or 10M")
		}
		return nil
	})
	timeFlag(f, &c.Duration, "duration", fmt.Sprintf("send for this `TIME`, in a run or in each trial (default %v, without --count)", gen.DefaultDuration))
	timeFlag(f, &c.Wait, "wait", fmt.Sprintf("count frames as lost once none has arrived for this `TIME` (default %v)", gen.DefaultWait))
	f.BoolVar(&o.rfc2544, "rfc2544", false, "search for the highest rate without loss, up to --rate or the link's speed")
	f.Func("loss", "let a trial lose this `PERCENT` of its frames (default 0)", func(text string) (err error) {
		if o.search.Loss, err = traffic.ParseAmount(text, "%"); err != nil {
			return errors.New("give a percentage, as in 0.01")
		}
		return nil
	})
	f.StringVar(&o.plot, "plot", "", "draw the search's results in this SVG `FILE`")
	f.BoolVar(&o.json, "json", false, "print the results as one JSON object")
	timeFlag(f, &c.ProgressPeriod, "stats-period", "print counts on standard error every `TIME`; 0 for never (default 1 on a terminal)")
	intFlag(f, &o.ports.Queues, "queues", 1, gen.MaxQueues, "use `N` queues of each port, and as many CPUs (default 1)")
	intFlag(f, &o.ports.MTU, "mtu", 68, math.MaxUint16, "set the ports' MTU to `BYTES` (default their own)")
	o.observers.addFlags(f)
}

func (o *genOptions) addNetworkFlags(f *pflag.FlagSet) {
	f.Func("address", "a port's own address and network: `PORT,CIDR`", o.forPort("0,192.0.2.2/24", func(p *gen.Port, text string) (err error) {
		p.Address, err = netip.ParsePrefix(text)
		return err
	}))
	f.Func("gateway", "the router on a port's network: `PORT,IP`", o.forPort("0,192.0.2.1", func(p *gen.Port, text string) (err error) {
		p.Gateway, err = netip.ParseAddr(text)
		return err
	}))
	setVLAN := func(dst *uint16, text string) error {
		id, err := parseInt(text, 1, 4094)
		*dst = uint16(id)
		return err
	}
	ofOnePort := o.forPort("0,100, with a VLAN from 1 to 4094", func(p *gen.Port, text string) error { return setVLAN(&p.VLAN, text) })
	f.Func("vlan", "the VLAN of a port, or of every port: `[PORT,]ID`", func(text string) error {
		if strings.Contains(text, ",") {
			return ofOnePort(text)
		}
		return setVLAN(&o.vlan, text)
	})
	f.Func("eth-peer", "send to this address, without asking for one: `PORT,MAC`", o.forPort("0,02:00:00:00:00:01", func(p *gen.Port, text string) error {
		return p.Peer.UnmarshalText([]byte(withLeadingZeros(text)))
	}))
}

// forPort returns the parser of an option whose value is a port's number, a comma, and what set reads.
func (o *genOptions) forPort(example string, set func(*gen.Port, string) error) func(string) error {
	var given [2]bool
	return func(text string) error {
		number, value, _ := strings.Cut(text, ",")
		i, err := parseInt(number, 0, len(given)-1)
		if cmp.Or(err, set(o.port(i), strings.TrimSpace(value))) != nil {
			return fmt.Errorf("give port 0 or 1 and its value, as in %s", example)
		}
		if given[i] {
			return fmt.Errorf("port %d has one already: give each port one", i)
		}
		given[i] = true
		return nil
	}
}

func (o *genOptions) port(i int) *gen.Port {
	for len(o.config.Ports) <= i {
		o.config.Ports = append(o.config.Ports, gen.Port{})
	}
	return &o.config.Ports[i]
}

package gen_test

import (
	"context"
	"encoding"
	"net/netip"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/sim/testnet"
)

func parse[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](t *testing.T, text string) (value T) {
	t.Helper()
	testenv.Must(t, P(&value).UnmarshalText([]byte(text)))
	return value
}

func port(address, gateway string) (p gen.Port) {
	p.Address, _ = netip.ParsePrefix(address)
	p.Gateway, _ = netip.ParseAddr(gateway)
	return p
}

var (
	acrossIPv4 = []gen.Port{port("10.0.0.2/24", "10.0.0.1"), port("192.0.2.2/24", "192.0.2.1")}
	acrossIPv6 = []gen.Port{port("2001:db8:a::2/64", "2001:db8:a::1"), port("2001:db8:b::2/64", "2001:db8:b::1")}
)

// A treatment does what it likes with a packet that the router is to forward.
type treatment func(w *host.Worker, b mbuf.Buf)

func forward(w *host.Worker, b mbuf.Buf) { w.Forward([]mbuf.Buf{b}) }

// device is a router on the test network. treat sees the packets that are no pings, and turn every turn.
type device struct {
	treat treatment
	turn  func(w *host.Worker)
}

func (d device) start(t *testing.T) *testnet.Network {
	net := testnet.New(t, testnet.Config{Ports: 2, Tick: time.Millisecond})
	net.Start(func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		ports, err := host.OpenPorts(rt, ethdev.Config{})
		if err != nil {
			return err
		}
		config := host.Config{Router: true, Poll: true}
		for link, p := range append(acrossIPv4[:2:2], acrossIPv6...) {
			config.Addresses = append(config.Addresses, host.Address{Link: link % 2, Prefix: netip.PrefixFrom(p.Gateway, p.Address.Bits())})
		}
		h, err := host.New(rt, ports, config)
		if err != nil {
			return err
		}
		defer h.Close()
		return h.Run(ctx, func(w *host.Worker) error {
			for w.Running() {
				for link := range ports {
					local, transit := w.Receive(link)
					for _, b := range transit {
						if isPing := b.Bytes()[12] == 8 && b.Bytes()[23] == 1; isPing || d.treat == nil {
							forward(w, b)
						} else {
							d.treat(w, b)
						}
					}
					w.Refuse(local)
				}
				if d.turn != nil {
					d.turn(w)
				}
			}
			return nil
		})
	})
	return net
}

func tryRun(net *testnet.Network, config gen.Config) (result gen.Result, err error) {
	err = net.RunPeer(func(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port) error {
		result, err = gen.Run(ctx, rt, ports, config)
		return err
	})
	return result, err
}

func run(t *testing.T, net *testnet.Network, config gen.Config) gen.Result {
	t.Helper()
	result, err := tryRun(net, config)
	testenv.Must(t, err)
	return result
}

// startAlone makes the generator the network's program, among its simulated hosts.
func startAlone(net *testnet.Network, config gen.Config, ports ethdev.Config) *gen.Result {
	result := new(gen.Result)
	net.Start(func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		opened, err := ethdev.OpenAll(rt, ports)
		if err == nil {
			*result, err = gen.Run(ctx, rt, opened, config)
		}
		return err
	})
	return result
}

func wantCounts(t *testing.T, got gen.Counts, sent, received, duplicates, reordered uint64) {
	t.Helper()
	if got.Sent != sent || got.Received != received || got.Lost != sent-received || got.Duplicates != duplicates || got.Reordered != reordered {
		got.Latency.Histogram = nil
		t.Errorf("got %+v\nwant %d sent, %d received, %d duplicates, %d reordered", got, sent, received, duplicates, reordered)
	}
}

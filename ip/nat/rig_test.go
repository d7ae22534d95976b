package nat

import (
	"context"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/testnet"
)

type frame = testnet.Frame

const public, server, stranger = "192.0.2.1", "203.0.113.5:53", "203.0.113.6:53"

var hostConfig = host.Config{
	Router: true, Defragment: true, Routes: []host.Route{host.DefaultRoute(netip.MustParseAddr("192.0.2.254"))},
	Addresses: []host.Address{{Link: 0, Prefix: netip.MustParsePrefix("10.0.0.1/24")}, {Link: 1, Prefix: netip.MustParsePrefix(public + "/24")}},
}

var webServer = []Forward{{packet.ProtocolTCP, 8080, netip.MustParseAddrPort("10.0.0.3:80")}}

// rig is a NAT with two workers, the hosts a and b inside, and the world behind a gateway.
type rig struct {
	*testnet.Network
	t           testing.TB
	nat         *NAT
	a, b, world *testnet.Host
	received    func(mbuf.Buf) // if set, plays the device
}

func newRig(t testing.TB, config Config) *rig {
	r := &rig{Network: testnet.New(t, testnet.Config{Ports: 2, Workers: 2}), t: t}
	r.a, r.b, r.world = r.Port(0).Host("10.0.0.2"), r.Port(0).Host("10.0.0.3"), r.Port(1).Host("192.0.2.254")
	r.a.Queue, r.b.Queue, r.world.Queue = 0, 1, 1
	r.Start(func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		h, err := newHost(rt)
		if err != nil {
			return err
		}
		defer h.Close()
		if r.nat, err = New(rt, h, withDefaults(config)); err != nil {
			return err
		}
		return h.Run(ctx, r.work)
	})
	return r
}

func newHost(rt *eal.Runtime) (*host.Host, error) {
	ports, err := host.OpenPorts(rt, ethdev.Config{})
	if err != nil {
		return nil, err
	}
	return host.New(rt, ports, hostConfig)
}

func withDefaults(config Config) Config {
	if config.Outside = 1; config.Tracking.Connections == 0 {
		config.Tracking.Connections = 100
	}
	return config
}

func (r *rig) work(w *host.Worker) error {
	for w.Running() {
		for link := range 2 {
			frames := w.Frames(link)
			for _, b := range frames {
				if r.received != nil {
					r.received(b)
				}
			}
			local, transit := w.Input(link, frames)
			w.Refuse(r.nat.Forward(w, local, transit))
		}
	}
	return nil
}

// out sends from inside, and returns what the world gets.
func (r *rig) out(from *testnet.Host, f frame) frame {
	r.t.Helper()
	from.Send(f)
	return r.world.Expect(frame{From: public, To: f.To, TTL: 63, Payload: f.Payload})
}

// dropped requires that a frame reaches nobody, and is counted.
func (r *rig) dropped(from *testnet.Host, f frame, reason string) {
	r.t.Helper()
	before := r.Count(reason)
	if from.Send(f); r.Count(reason) != before+1 {
		r.t.Errorf("%v was not counted as %s", f, reason)
	}
	for _, h := range []*testnet.Host{r.a, r.b, r.world} {
		h.ExpectNothing()
	}
}

// refused requires that a's frame is counted, and answered with "administratively prohibited".
func (r *rig) refused(f frame, reason string) {
	r.t.Helper()
	r.a.Send(f)
	r.a.Expect(frame{From: "10.0.0.1", ICMP: "type 3 code 13"})
	if r.world.ExpectNothing(); r.Count(reason) != 1 {
		r.t.Errorf("%v was not counted as %s", f, reason)
	}
}

// expectEmpty requires that nothing is held but forwarded ports.
func (r *rig) expectEmpty() {
	r.t.Helper()
	testenv.Must(r.t, r.Stop())
	m, users := &r.nat.mappings, 0
	for _, spaces := range m.spaces {
		for i := range spaces {
			for port, o := range &spaces[i].owners {
				if users += int(o.users); port > 0 && (o.users > 0) != (spaces[i].taken[port/64]>>(port%64)&1 != 0) && !m.reserved[uint16(port)] {
					r.t.Errorf("port %d has %d users, and is marked otherwise", port, o.users)
				}
			}
		}
	}
	if r.nat.Connections() != 0 || m.byInside.Len() != len(m.forwarded) || users != len(m.forwarded) {
		r.t.Errorf("%d connections, %d mappings and %d users are left", r.nat.Connections(), m.byInside.Len(), users)
	}
}

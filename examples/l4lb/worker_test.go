package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/testnet"
)

type frame = testnet.Frame

// family has a test's addresses. That of the servers is a format.
type family struct{ service, gateway, servers, client string }

var (
	ipv4 = family{"192.0.2.100", "198.51.100.254", "198.51.100.%d", "203.0.113.5"}
	ipv6 = family{"2001:db8::a", "2001:db8:1::ffff", "2001:db8:1::%d", "2001:db8:2::5"}
)

func at(addr string, port int) string {
	return netip.AddrPortFrom(netip.MustParseAddr(addr), uint16(port)).String()
}

// rig is a balancer between a router, behind which the clients are, and back ends.
type rig struct {
	*testnet.Network
	family
	t       *testing.T
	lb      *balancer
	router  *testnet.Host
	servers []*testnet.Host
	config  *config
}

func newRig(t *testing.T, f family, backends int, tick time.Duration) *rig {
	r := &rig{Network: testnet.New(t, testnet.Config{Ports: 2, Workers: 2, Tick: tick}), family: f, t: t}
	r.router = r.Port(front).Host(f.client)
	text := fmt.Sprintf("service %s\ngateway %s\n", at(f.service, 80), f.gateway)
	for i := range backends {
		addr := fmt.Sprintf(f.servers, i+1)
		r.servers, text = append(r.servers, r.Port(back).Host(addr)), text+"backend "+at(addr, 8000)+"\n"
	}
	var err error
	r.config, err = parseConfig(strings.NewReader(text))
	testenv.Must(t, err)
	return r
}

// start gives the front port an MTU of 1400, and the back one 1300.
func (r *rig) start(work func(*balancer, *host.Worker) error) *rig {
	r.Start(func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		ports, err := host.OpenPorts(rt, ethdev.Config{MTU: 1400})
		if err == nil {
			err = ports[back].SetMTU(1300)
		}
		if err == nil {
			r.lb, err = newBalancer(rt, ports, r.config, 16)
		}
		if err != nil {
			return err
		}
		defer r.lb.host.Close()
		return r.lb.host.Run(ctx, func(w *host.Worker) error { return work(r.lb, w) })
	})
	return r.ask()
}

// ask lets the balancer go round a few back ends twice.
func (r *rig) ask() *rig {
	for range 8 {
		r.Advance(askGap)
	}
	return r
}

// request returns a datagram from a client that ranks a back end first.
func (r *rig) request(server int) frame {
	for port := 1; ; port++ {
		if client := at(r.client, port); choose(r.config.backends, netip.MustParseAddrPort(client), true) == r.config.backends[server] {
			return frame{From: client, To: at(r.service, 80), Payload: "request"}
		}
	}
}

func (r *rig) wantCount(name string, want uint64) {
	if r.t.Helper(); r.Count(name) != want {
		r.t.Errorf("%s is %d, want %d", name, r.Count(name), want)
	}
}

func TestWholeProgram(t *testing.T) {
	r, path := newRig(t, ipv4, 1, 0), filepath.Join(t.TempDir(), "l4lb.conf")
	testenv.Must(t, os.WriteFile(path, []byte(r.config.statements()), 0o600))
	r.Start(run, "--config", path, "--connections=1")
	r.ask().router.Send(frame{To: r.service, ICMP: testnet.Ping, Seq: 7})
	r.router.Expect(frame{From: r.service, ICMP: testnet.Pong, Seq: 7})

	r.router.Queue = 0
	for _, port := range []string{":1", ":1", ":2", ":3"} {
		r.router.Send(frame{From: port, To: at(r.service, 80)})
	}
	r.router.Send(frame{To: at(r.service, 81)}, frame{To: "198.51.100.1:8000"},
		frame{To: at(r.service, 80), VLAN: 5}, frame{To: at(r.service, 80), SourceMAC: packet.MAC{0xff}})
	r.servers[0].Send(frame{From: ":8000", To: at(r.client, 9)})
	for name, want := range map[string]uint64{"connections": 2, "table_full": 1, "not_ours": 3, "vlan": 1, "martian_source": 1} {
		r.wantCount(name, want)
	}
	if got := r.servers[0].Receive(); len(got) != 3 {
		t.Errorf("the back end got %v", got)
	}
	r.router.ExpectNothing()
}

func TestRepliesAndErrorsOnAnyQueue(t *testing.T) {
	linkLocalGateway := ipv6
	linkLocalGateway.gateway = "fe80::1"
	for _, f := range []family{ipv4, ipv6, linkLocalGateway} {
		r := newRig(t, f, 1, 0).start((*balancer).work)
		server, request, long := r.servers[0], r.request(0), strings.Repeat("x", 1300)
		r.router.Queue, server.Queue = 0, 1
		r.router.Send(request)
		got := server.Expect(frame{From: request.From, To: r.config.backends[0].addr.String(), TTL: 64, Payload: "request"})
		server.Send(got.Reply("reply"))
		reply := r.router.Expect(frame{From: request.To, To: request.From, Payload: "reply"})

		r.router.Send(frame{To: f.service, ICMP: testnet.TooBig, MTU: 1280, Quote: &reply})
		server.Expect(frame{From: f.client, To: fmt.Sprintf(f.servers, 1), ICMP: testnet.TooBig, MTU: 1280, Quote: new(got.Reply("reply"))})
		server.Send(frame{To: f.client, ICMP: testnet.PortUnreachable, Quote: &got})
		r.router.Expect(frame{From: f.service, To: f.client, ICMP: testnet.PortUnreachable, Quote: &request})
		r.router.Send(frame{To: f.service, ICMP: testnet.TooBig, Quote: &frame{From: request.To, To: at(f.client, 9999)}})
		server.ExpectNothing()

		r.router.Send(frame{From: request.From, To: request.To, DontFragment: true, Payload: long})
		r.router.Expect(frame{From: f.service, ICMP: testnet.TooBig, MTU: 1300, Quote: &frame{To: request.To}})
		if f == ipv4 {
			r.router.Send(frame{From: request.From, To: request.To, Payload: long})
			server.Expect(frame{MoreFragments: true})
			server.Expect(frame{FragmentOffset: 1280})
		}

		spare := r.Port(front).Host(f.client)
		spare.Send(request)
		server.Send(server.Expect(got).Reply("by another router"))
		spare.Expect(frame{Payload: "by another router"})
		r.wantCount("connections", 1)
	}
}

func TestLinkLocalBackEnds(t *testing.T) {
	for _, f := range []family{{ipv4.service, "169.254.0.9", "169.254.1.%d", ipv4.client}, {ipv6.service, ipv6.gateway, "fe80::%d", ipv6.client}} {
		r := newRig(t, f, 1, 0).start((*balancer).work)
		r.router.Send(r.request(0))
		r.servers[0].Send(r.servers[0].Expect(frame{Payload: "request"}).Reply("reply"))
		r.router.Expect(frame{From: at(f.service, 80), Payload: "reply"})
	}
}

func TestTimeoutsFollowTCP(t *testing.T) {
	r := newRig(t, ipv4, 2, 10*time.Minute).start((*balancer).work)
	syn := r.request(0)
	syn.Flags = packet.TCPSyn
	r.router.Send(syn)
	synAck := r.servers[0].Expect(frame{Flags: packet.TCPSyn}).Reply("")
	r.Advance(35 * time.Second)
	r.servers[0].Send(synAck)
	r.router.ExpectNothing()

	r.router.Send(syn)
	r.servers[0].Send(r.servers[0].Expect(frame{}).Reply(""))
	ack := r.router.Expect(frame{Flags: packet.TCPSyn | packet.TCPAck}).Reply("")
	r.router.Send(ack)
	data := r.servers[0].Expect(frame{Flags: packet.TCPAck}).Reply("data")
	r.Advance(179 * time.Minute)
	r.servers[0].Send(data)
	r.router.Expect(frame{Payload: "data"})

	// Only after a reset does a SYN leave a back end that is no longer listed.
	testenv.Must(t, r.lb.use(&config{r.config.service, r.config.gateway, r.config.backends[1:]}))
	ack.Flags = packet.TCPRst
	r.router.Send(syn)
	r.servers[0].Expect(frame{Flags: packet.TCPSyn})
	r.router.Send(ack)
	r.servers[0].Expect(frame{Flags: packet.TCPRst})
	r.router.Send(syn)
	r.servers[1].Expect(frame{Flags: packet.TCPSyn})
}

// BIG TCP states no length, and may have a jumbo payload option.
func TestBigTCPIsBalanced(t *testing.T) {
	const payload, start = 100_000, packet.EthernetLen + packet.IPv6Len
	for next, options := range map[byte][]byte{6: nil, 0: {6, 0, 0xc2, 4, 0, 1, 0x86, 0xbc}} {
		r := newRig(t, ipv6, 1, 0)
		small := testnet.Build(t, frame{DestinationMAC: r.Port(front).MAC(), SourceMAC: r.router.MAC, From: at(r.client, 1), To: at(r.service, 80), Flags: packet.TCPAck})
		big := slices.Concat(small[:start], options, small[start:], make([]byte, payload))
		copy(big[packet.EthernetLen+4:], []byte{0, 0, next})
		r.config.backends[0].mac.Store(&r.servers[0].MAC)
		r.start(func(lb *balancer, w *host.Worker) error {
			if w.EAL().Index() == 0 { // a link would split it on the way
				b, _ := w.Cache().Alloc()
				w.Cache().Write(b, big)
				b.SetUnfinishedChecksum(start+len(options), 16)
				b.SetSegmentSize(1000)
				(&worker{balancer: lb, Worker: w, current: r.config}).input(front, []mbuf.Buf{b})
			}
			return lb.work(w)
		})
		arrived := 0
		for _, piece := range r.servers[0].ReceiveBytes() {
			arrived += len(piece) - start - packet.TCPLen
		}
		if arrived != payload {
			t.Errorf("%d bytes reached the back end", arrived)
		}
	}
}

func TestRestartWaitsForASlowBackEnd(t *testing.T) {
	const quick, slow, dead = 0, 1, 2
	r := newRig(t, ipv6, 3, 50*time.Millisecond)
	r.servers[slow].Silent, r.servers[dead].Silent = true, true
	r.start((*balancer).work)
	r.router.Send(r.request(quick), r.request(slow), r.request(dead))
	r.servers[quick].Expect(frame{From: r.request(quick).From})
	r.wantCount("no_back_end", 2)

	r.servers[slow].Silent = false
	r.Advance(answerTime / 2)
	r.router.Send(r.request(slow))
	r.servers[slow].Expect(frame{From: r.request(slow).From})

	r.Advance(answerTime / 2)
	orphan := r.request(dead)
	r.router.Send(orphan)
	heir := choose(r.config.backends[:dead], netip.MustParseAddrPort(orphan.From), true)
	r.servers[slices.Index(r.config.backends, heir)].Expect(frame{From: orphan.From})
}

func TestEveryBackEndIsHeardThroughShortQueues(t *testing.T) {
	r := newRig(t, ipv6, maxBackends, askGap)
	r.Port(back).Depth, r.Port(back).In.Delay = 16, 5*askGap
	r.start((*balancer).work).Advance(2 * maxBackends * askGap)
	for _, server := range r.config.backends {
		if server.mac.Load() == nil {
			t.Fatalf("%v was never heard", server.addr)
		}
	}
}

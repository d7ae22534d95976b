package testnet_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/testnet"
)

type frame = testnet.Frame

// serve returns a program that gives each packet to handle, which returns those to send back.
func serve(handle func(*eal.Worker, *ethdev.Sleeper, []mbuf.Buf) []mbuf.Buf) func(context.Context, *eal.Runtime, []string) error {
	return func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		ports, err := ethdev.OpenAll(rt, ethdev.Config{Queues: rt.Workers()})
		if err != nil {
			return err
		}
		return rt.Run(ctx, func(w *eal.Worker) error {
			rx, tx, err := ports[0].Queues(w)
			if err != nil {
				return err
			}
			sleeper, err := ethdev.NewSleeper(w.Context())
			if err != nil {
				return err
			}
			defer sleeper.Close()
			for burst := make([]mbuf.Buf, 32); w.Running(); {
				n := rx.Receive(burst)
				tx.SendOrDrop(handle(w, sleeper, burst[:n]))
				sleeper.Polled(n)
			}
			return nil
		})
	}
}

var mirror = serve(func(_ *eal.Worker, _ *ethdev.Sleeper, bufs []mbuf.Buf) []mbuf.Buf {
	for _, b := range bufs {
		packet.Ethernet(b.Bytes()).SwapAddresses()
	}
	return bufs
})

func TestFramesAgreeWithGopacket(t *testing.T) {
	for _, ends := range [][2]string{{"192.0.2.1", "192.0.2.2"}, {"2001:db8::1", "2001:db8::2"}} {
		from, to := strings.NewReplacer("2001", "[2001", "::1", "::1]").Replace(ends[0])+":1000", ends[1]
		udp := frame{From: from, To: to, Payload: "odd"}
		for f, words := range map[frame]string{
			udp: "SrcPort=1000",
			{From: from, To: to, VLAN: 7, Flags: packet.TCPSyn, Seq: 5, Ack: 6, Window: 9}:  "VLANIdentifier=7 Seq=5 Ack=6 SYN=true Window=9",
			{From: ends[0], To: to, ICMP: testnet.Ping, PingID: 3, Seq: 4, Payload: "ping"}: "EchoRequest =3 =4",
			{From: ends[0], To: to, ICMP: testnet.PortUnreachable, Quote: &udp}:             "DestinationUnreachable(Port",
			{From: ends[0], To: to, ICMP: testnet.HostUnreachable, Quote: &udp}:             "DestinationUnreachable(",
			{From: ends[0], To: to, ICMP: testnet.TimeExceeded, Quote: &udp}:                "TimeExceeded",
		} {
			built := testnet.Build(t, f)
			testnet.Check(t, built, f)
			decoded := gopacket.NewPacket(built, layers.LayerTypeEthernet, gopacket.Default)
			for word := range strings.FieldsSeq(words + " SrcIP=" + ends[0]) {
				if !strings.Contains(decoded.String(), word) {
					t.Errorf("%v lacks %s:\n%v", f, word, decoded)
				}
			}
			for _, layer := range decoded.Layers() {
				if l, ok := layer.(interface {
					SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
				}); ok {
					_ = l.SetNetworkLayerForChecksum(decoded.NetworkLayer()) // or the next call fails
				}
			}
			if err, wrong := decoded.VerifyChecksums(); err != nil || len(wrong) > 0 {
				t.Errorf("%v: %v, %+v", f, err, wrong)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	quote := frame{From: "192.0.2.1:1", To: "192.0.2.2:2", Flags: packet.TCPAck}
	f.Add(testnet.Build(f, quote))
	f.Add(testnet.Build(f, frame{From: "::1", To: "::2", ICMP: testnet.TooBig, MTU: 1280, Quote: &frame{From: "::2", To: "::3"}}))
	f.Add(testnet.Build(f, frame{From: "192.0.2.2", To: "192.0.2.1", ICMP: testnet.TooBig, Quote: &quote}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for n := range min(len(data), 200) + 1 {
			if got, err := testnet.Parse(data[:len(data)-n]); err == nil {
				testnet.Check(t, data[:len(data)-n], got)
			}
		}
	})
}

func TestImpairmentsFollowTheSeed(t *testing.T) {
	arrivals := func(seed uint64) (order []string) {
		net := testnet.New(t, testnet.Config{Workers: 3, Seed: seed})
		h := net.Port(0).Host("192.0.2.1")
		net.Start(mirror)
		net.Port(0).In = testnet.Impairment{Loss: 0.25, Delay: time.Second}
		net.Port(0).Out = testnet.Impairment{Jitter: time.Millisecond}
		for i := range 200 {
			h.Send(frame{To: "192.0.2.2:9", Payload: fmt.Sprintf("%03d", i)})
		}
		for _, f := range h.Receive() {
			order = append(order, f.Payload)
		}
		if len(order) < 120 || len(order) > 180 || slices.IsSorted(order) || net.Now().Truncate(time.Millisecond) != time.Second {
			t.Errorf("%d frames came by %v: %v", len(order), net.Now(), order)
		}
		return order
	}
	if first := arrivals(1); !slices.Equal(first, arrivals(1)) || slices.Equal(first, arrivals(2)) {
		t.Error("the seed does not decide")
	}
}

func TestWorkersRunOnlyWhenTurned(t *testing.T) {
	net := testnet.New(t, testnet.Config{Workers: 16})
	h := net.Port(0).Host("192.0.2.1")
	var receivers []int
	var fired time.Duration
	const due = 2345 * time.Millisecond
	net.Start(serve(func(w *eal.Worker, sleeper *ethdev.Sleeper, bufs []mbuf.Buf) []mbuf.Buf {
		if len(bufs) > 0 {
			receivers = append(receivers, w.Index())
		}
		if w.Now() < due {
			sleeper.WakeWithin(due - w.Now())
		} else if fired == 0 {
			fired = w.Now()
		}
		return bufs
	}))
	for _, h.Queue = range []int{3, 15} {
		h.Send(frame{To: "192.0.2.2"})
	}
	net.Runtime().Synchronize() // waits for no worker that waits
	net.Turn(15)
	if net.Turn(4) || !slices.Equal(receivers, []int{15}) {
		t.Errorf("workers %v have received", receivers)
	}
	if net.Advance(5 * time.Second); fired != due || !slices.Equal(receivers, []int{15, 3}) || len(net.Port(0).Receive()) != 2 {
		t.Errorf("the timer fired at %v, and workers %v have received", fired, receivers)
	}
}

// recorder keeps what would fail a test.
type recorder struct {
	testing.TB
	text     string
	cleanups []func()
}

func (r *recorder) Cleanup(f func())                  { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Errorf(format string, args ...any) { r.text += fmt.Sprintf(format, args...) }
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...); runtime.Goexit() }

func TestFailuresSayWhy(t *testing.T) {
	hello := frame{From: ":1", To: "192.0.2.2:2", Payload: "hello"}
	for want, test := range map[string]func(*testnet.Network, *testnet.Host){
		"  To is \"192.0.2.2:2\", want \":3\"\n  TTL is 64, want 63\n  Payload is \"hello\", want \"help\", from byte 3\n": func(net *testnet.Network, h *testnet.Host) {
			net.Start(mirror)
			h.Send(hello)
			h.Expect(frame{From: "192.0.2.1", To: ":3", TTL: 63, Payload: "help"})
		},
		`checksum is wrong`: func(net *testnet.Network, h *testnet.Host) {
			net.Start(mirror)
			net.Port(0).Send(0, append(testnet.Build(t, frame{SourceMAC: h.MAC, From: "::1", To: "::2", Payload: "a"})[:62], 'b'))
			h.Receive()
		},
		`dropped 1 as rx_too_long on net_testnet0`: func(net *testnet.Network, h *testnet.Host) {
			net.Start(mirror)
			h.Send(frame{To: hello.To, Payload: strings.Repeat("x", 2000)})
			h.Expect(hello)
		},
		`should have received nothing`: func(net *testnet.Network, h *testnet.Host) {
			net.Start(mirror)
			h.Send(hello)
			h.ExpectNothing()
		},
		`as the test ended`: func(net *testnet.Network, h *testnet.Host) {
			net.Start(serve(func(*eal.Worker, *ethdev.Sleeper, []mbuf.Buf) []mbuf.Buf { return nil })) // leaks
			h.Send(hello)
			net.Settle()
		},
		`has failed: no good`: func(net *testnet.Network, _ *testnet.Host) {
			net.Start(func(context.Context, *eal.Runtime, []string) error { return errors.New("no good") })
		},
		`queue 5, and the program has opened 1`: func(net *testnet.Network, _ *testnet.Host) {
			net.Start(mirror)
			net.Port(0).Send(5, nil)
			net.Settle()
		},
		`call Start first`:      func(net *testnet.Network, h *testnet.Host) { h.Send(hello); net.Settle() },
		`"nowhere" is not like`: func(_ *testnet.Network, h *testnet.Host) { h.Send(frame{To: "nowhere"}) },
		`no counter "typo"`:     func(net *testnet.Network, _ *testnet.Host) { net.Count("typo") },
	} {
		r, done := &recorder{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			net := testnet.New(r, testnet.Config{})
			test(net, net.Port(0).Host("192.0.2.1"))
		}()
		<-done
		if r.cleanups[0](); !strings.Contains(r.text, want) {
			t.Errorf("the failure lacks %q:\n%s", want, r.text)
		}
	}
}

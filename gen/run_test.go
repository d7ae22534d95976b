package gen_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/testnet"
)

func TestEveryFrameCrossesARouter(t *testing.T) {
	net := device{}.start(t)
	net.Port(0).In.Delay, net.Port(1).In.Delay = 3*time.Millisecond, 7*time.Millisecond
	for _, config := range []gen.Config{
		{Ports: acrossIPv4, From: parse[gen.Addresses](t, "10.0.0.2-10.0.0.9"), To: parse[gen.Addresses](t, "192.0.2.64/26")},
		{Ports: acrossIPv6, TCP: true, Size: gen.Size{IMIX: true}},
	} {
		config.Both, config.Count, config.Rate.PPS = true, 2000, 100e3
		r := run(t, net, config)
		wantCounts(t, r.Counts, 4000, 4000, 0, 0)
		for i, delay := range []time.Duration{3 * time.Millisecond, 7 * time.Millisecond} {
			if d := r.Directions[i]; d.From != i || d.To != 1-i || *d.Latency.Min != delay || *d.Latency.Max != delay || !d.RateReached {
				t.Errorf("direction %d: %+v, latency from %v to %v", i, d, d.Latency.Min, d.Latency.Max)
			}
		}
	}
}

func TestDefaultsAreSlowAndEnd(t *testing.T) {
	net := testnet.New(t, testnet.Config{})
	r := startAlone(net, gen.Config{}, ethdev.Config{})
	net.Advance(13 * time.Second)
	if wantCounts(t, r.Counts, 10_000, 0, 0, 0); r.Seconds != 10 || r.BPS != 1000*64*8 {
		t.Errorf("%+v", r)
	}
}

func TestLossReorderingAndDuplicatesAreExact(t *testing.T) {
	var held mbuf.Buf
	number := 0
	net := device{treat: func(w *host.Worker, b mbuf.Buf) {
		switch number++; number % 100 {
		case 10, 11, 12: // an error that quotes the frame comes back, and a copy goes astray
			back, _ := w.Cache().Copy(b)
			packet.Ethernet(back.Bytes()).SwapAddresses()
			w.Transmit(0, back)
			packet.IPv4(b.Bytes()[14:]).SetTTL(1)
			forward(w, b)
		case 20:
			held = b
		case 30:
			forward(w, b)
			forward(w, held)
		case 0, 40:
			twin, _ := w.Cache().Copy(b)
			forward(w, b)
			forward(w, twin)
		default:
			forward(w, b)
		}
	}}.start(t)
	r := run(t, net, gen.Config{Ports: acrossIPv4, Count: 1000, Rate: gen.Rate{PPS: 10e3}, Wait: 100 * time.Millisecond})
	if wantCounts(t, r.Counts, 1000, 970, 20, 10); r.ICMPErrors != 30 || r.Ignored != 60 || r.LastICMPError != "time exceeded, from 10.0.0.1" {
		t.Errorf("%d ICMP errors of %d other frames, the last %q", r.ICMPErrors, r.Ignored, r.LastICMPError)
	}
}

// The queue takes five times as long as Wait to drain.
func TestFramesInFlightAreWaitedFor(t *testing.T) {
	var queue []mbuf.Buf
	var next time.Duration
	net := device{
		treat: func(_ *host.Worker, b mbuf.Buf) { queue = append(queue, b) },
		turn: func(w *host.Worker) {
			if len(queue) > 0 && w.Now() >= next {
				forward(w, queue[0])
				queue, next = queue[1:], w.Now()+10*time.Millisecond
			}
		},
	}.start(t)
	wantCounts(t, run(t, net, gen.Config{Ports: acrossIPv4, Count: 50, Rate: gen.Rate{Max: true}, Wait: 100 * time.Millisecond}).Counts, 50, 50, 0, 0)
}

func TestOnlyThisRunsFramesCount(t *testing.T) {
	config := gen.Config{Ports: []gen.Port{port("10.0.0.2/24", "10.0.0.1")}, Count: 4}
	begin := func() (*testnet.Network, *testnet.Host, *gen.Result, []testnet.Frame) {
		net := testnet.New(t, testnet.Config{})
		server := net.Port(0).Host("10.0.0.1")
		result := startAlone(net, config, ethdev.Config{})
		net.Advance(time.Millisecond)
		server.Send(server.Expect(testnet.Frame{ICMP: testnet.Ping}).Reply(""))
		net.Advance(100 * time.Millisecond)
		return net, server, result, server.Receive()
	}
	_, _, _, stale := begin()
	net, server, result, frames := begin()
	unsent := []byte(frames[3].Payload)
	unsent[7]++
	server.Send(frames[0].Reply(frames[0].Payload), stale[1].Reply(stale[1].Payload), frames[1].Reply(frames[1].Payload[:13]),
		testnet.Frame{To: "10.0.0.2", ICMP: testnet.PortUnreachable, Quote: &frames[2]}, frames[3].Reply(string(unsent)),
		testnet.Frame{To: "10.0.0.2", ICMP: testnet.Pong, Payload: frames[3].Payload})
	net.Advance(3 * time.Second)
	if wantCounts(t, result.Counts, 4, 1, 0, 0); result.Ignored != 5 || result.ICMPErrors != 1 {
		t.Errorf("%+v", result)
	}
}

func TestQueuesShareTheCountAndTheFlows(t *testing.T) {
	net := testnet.New(t, testnet.Config{Workers: 4})
	result := startAlone(net, gen.Config{Count: 100, FromPorts: gen.PortRange{First: 1, Last: 2}, ToPorts: gen.PortRange{First: 11, Last: 20},
		To: parse[gen.Addresses](t, "198.18.0.254-198.18.1.2")}, ethdev.Config{Queues: 3})
	net.Advance(200 * time.Millisecond)
	flows := map[string]bool{}
	for _, frame := range net.Port(0).Receive() {
		f := testnet.Check(t, frame, testnet.Frame{From: "198.18.0.1"})
		flows[f.From+f.To] = true
		net.Port(0).Send(testnet.ByRSS, frame)
		net.Port(0).Send(testnet.ByRSS, frame)
	}
	net.Advance(time.Second)
	if wantCounts(t, result.Counts, 100, 100, 100, 0); len(flows) != 100 || !flows["198.18.0.1:2198.18.1.2:20"] {
		t.Errorf("flows %v", flows)
	}
}

func TestNeighboursOnAVLAN(t *testing.T) {
	net := testnet.New(t, testnet.Config{})
	p, own, gateway := port("10.0.0.2/24", "10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.1")
	p.VLAN = 100
	result := startAlone(net, gen.Config{Ports: []gen.Port{p}, Count: 2}, ethdev.Config{})
	tagged := func(frame []byte, id byte) []byte { return slices.Insert(frame, 12, 0x81, 0, 0, id) }
	next := func() (frames [][]byte) {
		net.Advance(20 * time.Millisecond)
		frames = net.Port(0).Receive()
		for _, frame := range frames {
			testnet.Check(t, frame, testnet.Frame{VLAN: 100})
		}
		return frames
	}
	question, _ := packet.ParseNeighbourMessage(next()[0])
	mac := packet.MAC{2, 9, 9, 9, 9, 9}
	answer := question.Answer(mac).AppendFrame(nil)
	net.Port(0).Send(0, answer)
	net.Port(0).Send(0, tagged(slices.Clone(answer), 101))
	if frames := next(); question.TargetAddr != gateway || len(frames) != 0 {
		t.Fatalf("it asked %+v, and took an answer from another VLAN: %x", question, frames)
	}
	net.Port(0).Send(0, tagged(answer, 100))
	next()
	net.Advance(2 * time.Second) // no ping is answered
	frames := next()
	first, second := frames[len(frames)-2], frames[len(frames)-1]
	if testnet.Check(t, first, testnet.Frame{DestinationMAC: mac, To: "10.0.0.1:7"}); len(first) != 60 {
		t.Errorf("a frame of %d bytes", len(first))
	}
	second[15]++
	net.Port(0).Send(0, first)
	net.Port(0).Send(0, second)
	net.Port(0).Send(0, tagged(packet.NeighbourMessage{SenderAddr: gateway, SenderMAC: mac, TargetAddr: own}.AppendFrame(nil), 100))
	net.Port(0).Send(0, testnet.Build(t, testnet.Frame{SourceMAC: mac, DestinationMAC: net.Port(0).MAC(), VLAN: 100, From: "10.0.0.1", To: "10.0.0.2", ICMP: testnet.Ping}))
	if frames := next(); len(frames) != 2 {
		t.Errorf("it answered ARP and a ping with %x", frames)
	}
	net.Advance(3 * time.Second)
	wantCounts(t, result.Counts, 2, 1, 0, 0)
}

func TestAGatewayThatMovesIsFollowed(t *testing.T) {
	net := testnet.New(t, testnet.Config{Tick: 50 * time.Millisecond})
	gateway := net.Port(0).Host("10.0.0.1")
	startAlone(net, gen.Config{Ports: acrossIPv4[:1], Rate: gen.Rate{PPS: 1}, Duration: time.Hour}, ethdev.Config{})
	net.Advance(5 * time.Second)
	gateway.MAC[5]++
	gateway.Receive()
	net.Advance(40 * time.Second)
	gateway.Expect(testnet.Frame{To: "10.0.0.1:7", DestinationMAC: gateway.MAC})
}

func TestRatesInEveryUnit(t *testing.T) {
	net := device{}.start(t)
	for _, c := range []struct {
		rate, size string
		pps        float64
	}{{"2.5kpps", "64", 2500}, {"1 Mbit/s", "125", 1000}, {"50%", "105", 500}, {"4342kbps", "imix", 1500}, {"1.6Mbps", "100-300", 1000}} {
		r := run(t, net, gen.Config{Rate: parse[gen.Rate](t, c.rate), Size: parse[gen.Size](t, c.size), LinkSpeed: 1e6, Duration: time.Second, Wait: 1})
		if math.Abs(float64(r.Sent)-c.pps) > 1 || math.Abs(r.TargetPPS-c.pps) > 1e-6 || !r.RateReached {
			t.Errorf("%+v: %+v", c, r.Counts)
		}
	}
}

func TestReplay(t *testing.T) {
	var recording []gen.Recorded
	for i, ms := range []time.Duration{0, 10, 10, 5, 90} {
		frame := testnet.Build(t, testnet.Frame{SourceMAC: packet.MAC{2, 7}, DestinationMAC: packet.MAC{2, 8}, From: "10.0.0.7:1", To: "192.0.2.2:2", Payload: fmt.Sprint(i / 2)})
		recording = append(recording, gen.Recorded{Time: time.Hour + ms*time.Millisecond, Frame: frame})
	}
	var times []time.Duration
	net := device{treat: func(w *host.Worker, b mbuf.Buf) {
		if times = append(times, w.Now()); len(times) == 2 {
			w.Cache().Free(b)
		} else {
			forward(w, b)
		}
	}}.start(t)
	for _, c := range []struct {
		config gen.Config
		want   string
	}{
		{gen.Config{}, "[0s 10ms 10ms 10ms 90ms]"},
		{gen.Config{Duration: 124 * time.Millisecond}, "[0s 10ms 10ms 10ms 90ms 113ms 123ms 123ms 123ms]"},
		{gen.Config{Rate: gen.Rate{PPS: 500}, Count: 7}, "[0s 2ms 4ms 6ms 8ms 10ms 12ms]"},
	} {
		c.config.Ports, c.config.Replay, c.config.Wait, times = acrossIPv4, recording, 100*time.Millisecond, nil
		r := run(t, net, c.config)
		for i := range slices.Backward(times) {
			times[i] -= times[0]
		}
		if wantCounts(t, r.Counts, uint64(len(times)), uint64(len(times)-1), 0, 0); fmt.Sprint(times) != c.want {
			t.Errorf("frames came at %v, want %s", times, c.want)
		}
	}

	alone := testnet.New(t, testnet.Config{})
	startAlone(alone, gen.Config{Replay: recording}, ethdev.Config{})
	alone.Advance(time.Second)
	if frames := alone.Port(0).Receive(); !slices.EqualFunc(frames, recording, func(a []byte, r gen.Recorded) bool { return bytes.Equal(a, r.Frame) }) {
		t.Errorf("without addresses, it sent %x", frames)
	}
}

// The recording was made on the same network, and has the very question that the router asks.
func TestReplayAnswersARecordedQuestion(t *testing.T) {
	net := testnet.New(t, testnet.Config{})
	gateway := net.Port(0).Host("10.0.0.1")
	question := packet.NeighbourMessage{SenderMAC: gateway.MAC, SenderAddr: acrossIPv4[0].Gateway, TargetAddr: acrossIPv4[0].Address.Addr()}.AppendFrame(nil)
	result := startAlone(net, gen.Config{Ports: acrossIPv4[:1], Replay: []gen.Recorded{{Frame: question}}}, ethdev.Config{})
	net.Advance(time.Second)
	net.Port(0).Send(0, question)
	net.Advance(3 * time.Second)
	if wantCounts(t, result.Counts, 1, 0, 0, 0); result.Ignored != 1 {
		t.Errorf("%+v", result)
	}
}

func TestErrorsNameTheRemedy(t *testing.T) {
	net := device{}.start(t)
	with := func(first gen.Port) []gen.Port { return []gen.Port{first, acrossIPv4[1]} }
	for want, config := range map[string]gen.Config{
		"--gateway 0,IP":          {Ports: with(port("10.0.0.2/24", ""))},
		"outside its network":     {Ports: with(port("10.0.0.2/24", "10.0.1.1"))},
		"is a network":            {Ports: with(port("10.0.0.0/24", "10.0.0.1"))},
		"one IP version":          {Ports: with(acrossIPv6[0])},
		"give each its own":       {Ports: acrossIPv4[:1]},
		"--link-speed":            {Ports: acrossIPv4, Rate: gen.Rate{Percent: 10}},
		"size of 80 or more":      {Ports: acrossIPv6, Size: gen.Size{Min: 64}},
		"send at most 1518":       {Size: gen.Size{Min: 64, Max: 1519}},
		"include its gateway":     {Ports: acrossIPv4, From: parse[gen.Addresses](t, "10.0.0.0/24")},
		"can answer for 4096":     {Ports: acrossIPv6, To: parse[gen.Addresses](t, "2001:db8:b::1:0/112")},
		"one unit":                {Rate: gen.Rate{PPS: 1, BPS: 1}},
		"positive":                {Rate: gen.Rate{PPS: math.NaN()}},
		"simulated clock":         {Rate: gen.Rate{Max: true}},
		"frame 1 of the record":   {Replay: []gen.Recorded{{Frame: make([]byte, 1515)}}},
		"give no size":            {Replay: []gen.Recorded{{}}, TCP: true},
		"there is no such device": {Ports: make([]gen.Port, 3)},
	} {
		_, err := tryRun(net, config)
		if testenv.WantError(t, err, want); !errors.Is(err, eal.ErrUsage) {
			t.Errorf("%v is no usage error", err)
		}
	}
	_, err := tryRun(net, gen.Config{Ports: with(port("10.0.0.2/24", "10.0.0.9"))})
	testenv.WantError(t, err, "port 0", "gateway 10.0.0.9 does not answer ARP", "--eth-peer 0,MAC")
}

package testnet

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// ByRSS in place of a queue's number leaves the choice to the port's hash, as on a NIC.
const ByRSS = -1

// Port is the link that one of the program's ports is plugged into. Its fields may be changed at any time.
type Port struct {
	// In is what befalls frames on their way to the program, and Out those that it sends.
	In, Out Impairment
	// Depth, unless it is 0, is how many frames a receive queue holds. More count as rx_missed.
	Depth int

	net    *Network
	index  int
	name   string
	hosts  []*Host
	others [][]byte // sent by the program, and taken by no host
	device *device  // nil while it is not open; guarded by net.mu
}

// Impairment is what a link does to the frames that go one way.
type Impairment struct {
	Loss  float64 // the share that is lost, from 0 to 1
	Delay time.Duration
	// Jitter delays each frame by a random time up to this much more, which reorders them.
	Jitter time.Duration
}

type flight struct {
	due     time.Duration
	port    *Port
	inbound bool
	queue   int
	frame   []byte
}

func newPort(n *Network, index int) *Port {
	return &Port{net: n, index: index, name: fmt.Sprint(driverName, index)}
}

// MAC returns the address of the program's port.
func (p *Port) MAC() packet.MAC {
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	if p.device != nil {
		return p.device.Info().MAC
	}
	return p.firstMAC()
}

func (p *Port) firstMAC() packet.MAC { return packet.MAC{2, 0, 0, byte(p.index), 0, 0} }

// Send sends any bytes to a queue of the program's port, or to [ByRSS].
func (p *Port) Send(queue int, frame []byte) {
	p.net.t.Helper()
	for _, i := range [...]Impairment{p.In, p.Out} {
		if !(i.Loss >= 0 && i.Loss <= 1) || min(i.Delay, i.Jitter) < 0 {
			p.net.t.Fatalf("testnet: port %d has the impairment %+v: give a loss from 0 to 1, and no negative time", p.index, i)
		}
	}
	p.net.launch(flight{port: p, inbound: true, queue: queue, frame: slices.Clone(frame)}, p.In)
}

// Receive settles, and takes the frames that the program has sent and no host has taken.
func (p *Port) Receive() (frames [][]byte) {
	p.net.t.Helper()
	p.net.runUntil(func() bool { return false })
	frames, p.others = p.others, nil
	return frames
}

func (n *Network) launch(f flight, by Impairment) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if by.Loss > 0 && n.random.Float64() < by.Loss {
		return
	}
	if f.due = n.Now() + by.Delay; by.Jitter > 0 {
		f.due += time.Duration(n.random.Int64N(int64(by.Jitter)))
	}
	n.inFlight = slices.Insert(n.inFlight, sort.Search(len(n.inFlight), func(i int) bool { return n.inFlight[i].due > f.due }), f)
}

func (n *Network) nextDue() (f flight, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if ok = len(n.inFlight) > 0 && n.inFlight[0].due <= n.Now(); ok {
		f, n.inFlight = n.inFlight[0], n.inFlight[1:]
	}
	return f, ok
}

// deliver reports whether any frame was due.
func (n *Network) deliver() (moved bool) {
	n.t.Helper()
	for f, ok := n.nextDue(); ok; f, ok = n.nextDue() {
		if moved = true; !f.inbound {
			f.port.toHosts(f.frame)
		} else if err := f.port.toProgram(f.queue, f.frame); err != nil {
			n.t.Fatalf("testnet: a frame has reached port %d, but %v", f.port.index, err)
		}
	}
	return moved
}

func (p *Port) toHosts(frame []byte) {
	m, isDiscovery := packet.ParseNeighbourMessage(frame)
	to, taken := packet.Ethernet(frame).Destination(), false
	for _, h := range p.hosts {
		switch {
		case to != h.MAC && !to.IsMulticast():
		case isDiscovery && !m.Reply:
			taken = h.answer(m) || taken
		default:
			h.inbox, taken = append(h.inbox, frame), true
		}
	}
	if !taken {
		p.others = append(p.others, frame)
	}
}

// whereabouts tells where a frame that was expected may have gone.
func (n *Network) whereabouts() string {
	var text strings.Builder
	note := func(place string, frames [][]byte) {
		if len(frames) > 0 {
			fmt.Fprintf(&text, "\n%s has %d unread, the last being %s", place, len(frames), describe(frames[len(frames)-1]))
		}
	}
	for _, p := range n.ports {
		note(fmt.Sprint("port ", p.index), p.others)
		for _, h := range p.hosts {
			note(h.String(), h.inbox)
		}
	}
	drops := map[string]uint64{}
	for _, c := range n.rt.Counters() {
		if c.IsDropReason() {
			drops[fmt.Sprintf("%q", c.Name())] = c.Total()
		}
	}
	for _, port := range ethdev.Ports(n.rt) {
		for reason, total := range port.Stats().Drops {
			drops[fmt.Sprint(reason, " on ", port.Name())] = total
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(drops)) {
		if drops[reason] > 0 {
			fmt.Fprintf(&text, "\nthe program has dropped %d as %s", drops[reason], reason)
		}
	}
	return text.String()
}

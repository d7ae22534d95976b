package testnet

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// Host is a simulated host on a port's link. It answers ARP and neighbour discovery for its
// addresses, and keeps every other frame for its MAC or for a group, so it can also stand for a
// gateway and all that lies behind. Its fields may be changed at any time.
type Host struct {
	MAC packet.MAC
	// Queue is the one that its frames arrive on. It starts as [ByRSS].
	Queue int
	// Silent keeps it from answering ARP and neighbour discovery.
	Silent bool
	// Asked counts those questions, answered or not.
	Asked int

	port      *Port
	addresses []netip.Addr
	inbox     [][]byte
}

// Host adds a host with one or more addresses, such as "192.0.2.2" and "2001:db8::2".
func (p *Port) Host(address string, more ...string) *Host {
	p.net.t.Helper()
	number := len(p.hosts) + 1
	h := &Host{port: p, Queue: ByRSS, MAC: packet.MAC{2, 0, byte(number >> 16), byte(p.index), byte(number >> 8), byte(number)}}
	for _, text := range append([]string{address}, more...) {
		end, err := parseEnd(text)
		if err != nil || !end.Addr().IsValid() || end.Port() != 0 {
			p.net.t.Fatalf("testnet: %.80q is not an address such as 192.0.2.2 or 2001:db8::2", text)
		}
		h.addresses = append(h.addresses, end.Addr())
	}
	p.hosts = append(p.hosts, h)
	return h
}

// String names the host.
func (h *Host) String() string {
	return fmt.Sprintf("host %v on port %d", h.addresses[0], h.port.index)
}

// answer reports whether the question was for this host.
func (h *Host) answer(question packet.NeighbourMessage) bool {
	h.port.net.t.Helper()
	if !slices.Contains(h.addresses, question.TargetAddr) {
		return false
	}
	if h.Asked++; !h.Silent {
		h.port.Send(h.Queue, question.Answer(h.MAC).AppendFrame(nil))
	}
	return true
}

// Send puts frames on the link. Unless they say otherwise, they go from the host's MAC to the
// port's, and from its first address of the right IP version. No worker runs yet, so frames that
// are sent together arrive as a burst.
func (h *Host) Send(frames ...Frame) {
	h.port.net.t.Helper()
	for _, f := range frames {
		f.SourceMAC, f.DestinationMAC = cmp.Or(f.SourceMAC, h.MAC), cmp.Or(f.DestinationMAC, h.port.MAC())
		from, err := parseEnd(f.From)
		to, _ := parseEnd(f.To) // Build reports the errors
		i := slices.IndexFunc(h.addresses, func(own netip.Addr) bool { return own.BitLen() == to.Addr().BitLen() })
		if err == nil && !from.Addr().IsValid() && i >= 0 {
			f.From = formatEnd(h.addresses[i], from.Port())
		}
		h.port.Send(h.Queue, Build(h.port.net.t, f))
	}
}

// Expect takes the host's next frame, and does what [Check] does. It first settles the network,
// and lets time pass if frames are delayed on a link.
func (h *Host) Expect(want Frame) Frame {
	n := h.port.net
	n.t.Helper()
	if n.runUntil(func() bool { return len(h.inbox) > 0 }); len(h.inbox) == 0 {
		n.t.Fatalf("at %v, %v has received nothing\nwant %v%s", n.Now(), h, want, n.whereabouts())
	}
	frame := h.inbox[0]
	h.inbox = h.inbox[1:]
	return check(n.t, fmt.Sprintf("at %v, %v has received a frame that", n.Now(), h), frame, want)
}

// ExpectNothing fails the test if [Host.Receive] returns a frame.
func (h *Host) ExpectNothing() {
	n := h.port.net
	n.t.Helper()
	if frames := h.Receive(); len(frames) > 0 {
		n.t.Fatalf("at %v, %v should have received nothing, but has %d, the first being %v", n.Now(), h, len(frames), frames[0])
	}
}

// Receive is [Host.ReceiveBytes] for frames that must all be sound.
func (h *Host) Receive() (frames []Frame) {
	h.port.net.t.Helper()
	for _, frame := range h.ReceiveBytes() {
		frames = append(frames, check(h.port.net.t, h.String()+" has received a frame that", frame, Frame{}))
	}
	return frames
}

// ReceiveBytes settles, lets delayed frames arrive, and takes all of the host's.
func (h *Host) ReceiveBytes() (frames [][]byte) {
	h.port.net.t.Helper()
	h.port.net.runUntil(func() bool { return false })
	frames, h.inbox = h.inbox, nil
	return frames
}

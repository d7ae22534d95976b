package roce

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/packet"
)

const (
	goodKey = 7
	testMTU = 256
)

// node is an engine with one queue pair and one registered memory.
type node struct {
	Engine
	qp       *QP
	memory   []byte
	requests []Request
	receives []Receive
	sent     []Completion
	got      []Completion
}

func pop[T any](queue *[]T) (head T, ok bool) {
	if ok = len(*queue) > 0; ok {
		head, *queue = (*queue)[0], (*queue)[1:]
	}
	return head, ok
}

func (n *node) NextRequest() (Request, bool) { return pop(&n.requests) }
func (n *node) NextReceive() (Receive, bool) { return pop(&n.receives) }
func (n *node) Failed(Status, bool)          {}

func (n *node) Complete(c Completion) {
	if c.Op >= Received {
		n.got = append(n.got, c)
	} else {
		n.sent = append(n.sent, c)
	}
}

func (n *node) Permits(s Span, _ Access) bool {
	return s.Key == goodKey && s.Addr <= uint64(len(n.memory)) && s.Addr+uint64(s.Len) <= uint64(len(n.memory))
}
func (n *node) ReadMemory(s Span, p []byte) bool  { return copy(p, n.memory[s.Addr:]) == len(p) }
func (n *node) WriteMemory(s Span, p []byte) bool { return copy(n.memory[s.Addr:], p) == len(p) }

func (n *node) Modify(s Span, change func(uint64) uint64) (uint64, bool) {
	old := n.word(s.Addr)
	binary.NativeEndian.PutUint64(n.memory[s.Addr:], change(old))
	return old, true
}

func (n *node) word(at uint64) uint64 { return binary.NativeEndian.Uint64(n.memory[at:]) }

func span(at, n int) Span { return Span{uint64(at), goodKey, uint32(n)} }

// link joins two nodes on a made-up clock.
type link struct {
	a, b   *node
	now    time.Time
	random *rand.Rand
	faults float64 // the chance of each of loss, duplication, delay and corruption
	frames int
	late   map[*node][][]byte
}

func newLink(seed uint64, datagram bool) *link { return newLinkWith(seed, datagram, 1<<19) }

func newLinkWith(seed uint64, datagram bool, memory int) *link {
	l := &link{random: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1, 0), late: map[*node][][]byte{}}
	newNode := func(i byte) *node {
		n := &node{memory: make([]byte, memory)}
		n.Address = Address{packet.MAC{2, 0, 0, 0, 0, i}, netip.AddrFrom4([4]byte{192, 0, 2, i})}
		for i := range n.memory {
			n.memory[i] = byte(l.random.Uint32())
		}
		n.qp = n.NewQP(uint32(i), datagram, n)
		return n
	}
	l.a, l.b = newNode(1), newNode(2)
	for n, peer := range map[*node]*node{l.a: l.b, l.b: l.a} {
		n.qp.Settings = Settings{MTU: testMTU, Peer: peer.Address, PeerQP: peer.qp.number, QKey: 5,
			Access: RemoteRead | RemoteWrite | RemoteAtomic, Timeout: 10, Retries: 7, RNRRetries: retryForever, RNRTimer: 12, MaxFetches: 4}
		n.qp.StartReceiving(mask24 - 40) // so that sequence numbers wrap
		n.qp.StartSending(mask24 - 40)
	}
	return l
}

func (l *link) step() {
	l.now = l.now.Add(100 * time.Microsecond)
	for _, ends := range [][2]*node{{l.a, l.b}, {l.b, l.a}} {
		from, to := ends[0], ends[1]
		late := l.late[to]
		l.late[to] = nil
		from.Poll(l.now, func(frame []byte) bool {
			l.frames++
			switch fate := l.random.Float64() / l.faults; {
			case fate < 1:
			case fate < 2:
				to.Input(frame)
				l.late[to] = append(l.late[to], frame)
			case fate < 3:
				l.late[to] = append(l.late[to], frame)
			case fate < 4:
				frame[len(frame)-1-l.random.IntN(8)] ^= 1
				fallthrough
			default:
				to.Input(frame)
			}
			return true
		})
		for _, frame := range late {
			to.Input(frame)
		}
	}
}

func (l *link) until(t *testing.T, done func() bool) {
	t.Helper()
	for steps := 0; !done(); steps++ {
		if l.step(); steps > 1e5 {
			t.Fatalf("stuck with %d completions, in state %d", len(l.a.sent), l.a.qp.state)
		}
	}
}

func TestEverythingHappensOnceAndInOrderOnABadLink(t *testing.T) {
	const requests, stride = 200, 2048
	for seed := range uint64(30) {
		l := newLink(seed, false)
		l.faults = []float64{0, 0.02, 0.05}[seed%3]
		a, b := l.a, l.b
		const counter = requests * stride
		start, wantA, wantB := b.word(counter), slices.Clone(a.memory), slices.Clone(b.memory)
		var receives []Receive
		var wantGot []Completion
		adds := uint64(0)
		for i := range requests {
			at, n := i*stride, []int{0, 1, testMTU, testMTU + 1, l.random.IntN(stride)}[l.random.IntN(5)]
			cut := l.random.IntN(n + 1)
			r := Request{Index: uint32(i), Signaled: true, Op: []Op{Send, Write, Read, FetchAdd, Local}[l.random.IntN(5)], Remote: span(at, 0),
				Local: []Span{span(at, cut), span(at+cut, n-cut)}, Fenced: i%7 == 0}
			switch r.Op {
			case Send, Write:
				copy(wantB[at:at+n], a.memory[at:])
				c := Completion{Index: r.Index, Op: Received, Len: uint32(n), HasImmediate: i%2 == 0}
				if c.HasImmediate {
					r.HasImmediate, r.Immediate, c.Immediate = true, uint32(i), uint32(i)
				}
				if r.Op == Write {
					c.Op = Written
				}
				if r.Op == Send || r.HasImmediate {
					receives, wantGot = append(receives, Receive{r.Index, []Span{span(at, stride)}}), append(wantGot, c)
				}
			case Read:
				copy(wantA[at:at+n], b.memory[at:])
			case FetchAdd:
				r.Local, r.Remote, r.Operands.Value = []Span{span(at, 8)}, span(counter, 0), 1
				binary.NativeEndian.PutUint64(wantA[at:], start+adds)
				adds++
			}
			a.requests = append(a.requests, r)
		}
		binary.NativeEndian.PutUint64(wantB[counter:], start+adds)
		l.until(t, func() bool {
			if len(receives) > 0 && l.random.IntN(4) == 0 { // late, so that the receiver is often not ready
				b.receives, receives = append(b.receives, receives[0]), receives[1:]
			}
			return len(a.sent) == requests
		})
		for i, c := range a.sent {
			if c.Index != uint32(i) || c.Status != Success {
				t.Fatalf("seed %d: completion %d is %+v", seed, i, c)
			}
		}
		if !slices.Equal(b.got, wantGot) || !bytes.Equal(a.memory, wantA) || !bytes.Equal(b.memory, wantB) {
			t.Fatalf("seed %d: the receives or the memory are wrong", seed)
		}
		if (b.Invalid > 0) != (l.faults > 0) {
			t.Errorf("seed %d: %d packets failed their CRC", seed, b.Invalid)
		}
	}
}

func TestMessagesLongerThanTheWindow(t *testing.T) {
	const n = 200_000
	l := newLink(1, false)
	l.faults = 0.005
	l.a.requests = []Request{
		{Op: Write, Local: []Span{span(0, n)}, Remote: span(0, 0)},
		{Op: Read, Local: []Span{span(n, n)}, Remote: span(0, 0), Signaled: true},
	}
	l.until(t, func() bool { return len(l.a.sent) > 0 })
	if c := l.a.sent[0]; c.Op != Read || c.Status != Success || !bytes.Equal(l.a.memory[:n], l.a.memory[n:2*n]) {
		t.Fatalf("the data did not come back: %+v", c)
	}
}

func TestFailures(t *testing.T) {
	eight := []Span{span(0, 8)}
	for name, c := range map[string]struct {
		request Request
		prepare func(*link)
		want    Status
	}{
		"local key":         {Request{Op: Send, Local: []Span{{Len: 1}}}, nil, LocalProtection},
		"undecodable":       {Request{Status: LocalOperation}, nil, LocalOperation},
		"remote key":        {Request{Op: Write, Local: eight}, nil, RemoteAccess},
		"remote bounds":     {Request{Op: Read, Local: eight, Remote: span(1<<19-7, 0)}, nil, RemoteAccess},
		"misaligned atomic": {Request{Op: FetchAdd, Local: eight, Remote: span(4, 0)}, nil, RemoteInvalid},
		"short atomic":      {Request{Op: FetchAdd, Local: []Span{span(0, 4)}, Remote: span(0, 0)}, nil, LocalLength},
		"no right":          {Request{Op: Read, Local: eight, Remote: span(0, 0)}, func(l *link) { l.b.qp.Access = RemoteWrite }, RemoteInvalid},
		"short receive":     {Request{Op: Send, Local: eight}, func(l *link) { l.b.receives = []Receive{{Local: []Span{span(0, 7)}}} }, RemoteInvalid},
		"receive's key":     {Request{Op: Send, Local: eight}, func(l *link) { l.b.receives = []Receive{{Local: []Span{{Len: 8}}}} }, RemoteOperation},
		"never ready":       {Request{Op: Send, Local: eight}, func(l *link) { l.a.qp.RNRRetries = 2 }, RNRRetriesExceeded},
	} {
		l := newLink(1, false)
		if c.prepare != nil {
			c.prepare(l)
		}
		before := slices.Clone(l.b.memory)
		l.a.requests = []Request{{Op: Write, Signaled: true}, c.request, {Op: Write, Local: eight, Remote: span(0, 0)}}
		l.until(t, func() bool { return l.a.qp.State() == Error })
		l.a.qp.Flush()
		var got []Status
		for _, c := range l.a.sent {
			got = append(got, c.Status)
		}
		if !slices.Equal(got, []Status{Success, c.want, Flushed}) || !bytes.Equal(before, l.b.memory) {
			t.Errorf("%s: statuses are %v, want %v in the middle and no memory changed", name, got, c.want)
		}
	}
}

func TestADeadPeerExhaustsTheRetries(t *testing.T) {
	l := newLink(1, false)
	l.faults, l.a.qp.Retries, l.a.requests = 1, 3, []Request{{Op: Write}}
	l.until(t, func() bool { return len(l.a.sent) > 0 })
	if l.a.sent[0].Status != RetriesExceeded || l.frames != 4 {
		t.Errorf("%+v after %d frames, want RetriesExceeded after 4", l.a.sent[0], l.frames)
	}
}

func TestDatagrams(t *testing.T) {
	l := newLink(1, true)
	a, b := l.a, l.b
	var to Address
	l.until(t, func() (known bool) { to.MAC, known = a.Resolve(b.Address.IP); return known })
	if to.IP, l.frames = b.Address.IP, 0; to != b.Address {
		t.Fatalf("ARP gave %v", to.MAC)
	}
	a.receives, b.receives = []Receive{{Local: []Span{span(0, 99)}}}, []Receive{{Local: []Span{span(0, 99)}}}
	a.requests = []Request{
		{Inline: []byte("wrong key"), To: to, QP: 2, QKey: 6},
		{Inline: []byte("inside"), To: to, QP: 1, QKey: 5, Loopback: true},
		{Inline: []byte("hello"), To: to, QP: 2, QKey: controlledQKey},
	}
	l.until(t, func() bool { return len(a.got) > 0 && len(b.got) > 0 })
	if want := (Completion{Op: Received, Len: 45, From: a.Address, QP: 1}); b.got[0] != want || string(b.memory[40:45]) != "hello" || b.memory[20] != 0x45 {
		t.Errorf("the peer got %+v, %q", b.got[0], b.memory[20:45])
	}
	if string(a.memory[40:46]) != "inside" || l.frames != 2 {
		t.Errorf("the sender got %q, and %d frames were on the wire", a.memory[40:46], l.frames)
	}
}

func TestRNRDelays(t *testing.T) {
	// From the InfiniBand table, as in Linux's rnrnak_usec.
	for code, want := range map[uint8]int64{0: 655360, 1: 10, 2: 20, 3: 30, 4: 40, 5: 60, 12: 640, 13: 960, 31: 491520} {
		if got := rnrDelay(code).Microseconds(); got != want {
			t.Errorf("code %d is %d µs, want %d", code, got, want)
		}
	}
}

package conntrack

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/testnet"
	"github.com/gopmd/gopmd/table"
)

type frame = testnet.Frame

type rig struct {
	*Table[int]
	t     *testing.T
	cache *mbuf.Cache
	now   time.Duration
	ended int
}

func newRig(t *testing.T, config Config) *rig {
	r := &rig{t: t, cache: pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))}
	var err error
	r.Table, err = NewTable(config, func(table.FlowKey, int) { r.ended++ })
	testenv.Must(t, err)
	return r
}

func (r *rig) track(f frame) Packet[int] {
	bufs, out := []mbuf.Buf{pooltest.Packet(r.t, r.cache, testnet.Build(r.t, f))}, make([]Packet[int], 1)
	defer r.cache.Free(bufs...)
	r.Track(bufs, r.now, out)
	return out[0]
}

func (r *rig) open(f frame) error {
	p := r.track(f)
	return r.Open(&p, 1, p.Key.Reverse(), 2, r.now)
}

func (r *rig) expect(f frame, state State) Packet[int] {
	r.t.Helper()
	p := r.track(f)
	if p.State != state || p.Value != map[State]int{Original: 1, Reply: 2}[state] {
		r.t.Fatalf("%v is in state %d with value %d, want state %d", f, p.State, p.Value, state)
	}
	return p
}

// lifetime returns how much longer a connection lives, in whole seconds.
func (r *rig) lifetime(key table.FlowKey) (d time.Duration) {
	for ; ; d += time.Second {
		if _, alive := r.Lookup(key, r.now+d+time.Second); !alive {
			return d
		}
	}
}

func TestBothVersions(t *testing.T) {
	for _, ends := range [][3]string{{"10.0.0.2", "192.0.2.2", "192.0.2.9"}, {"[2001:db8::2]", "[2001:db8:1::2]", "[2001:db8:1::9]"}} {
		r, a, b, router := newRig(t, Config{Connections: 8}), ends[0], ends[1], ends[2]+":0"
		for life, f := range map[time.Duration]frame{
			5 * time.Minute: {From: a + ":1", To: b + ":2"},
			4 * time.Minute: {From: a + ":1", To: b + ":2", Flags: packet.TCPSyn},
			time.Minute:     {From: a + ":0", To: b + ":0", ICMP: testnet.Ping, PingID: 7},
		} {
			problem := frame{From: router, To: a + ":0", ICMP: testnet.TimeExceeded, Quote: &f}
			if p := r.expect(problem, New); p.CanOpen || !r.expect(f, New).CanOpen {
				t.Errorf("%v must open a connection, and an error about it must not", f)
			}
			testenv.Must(t, r.open(f))
			r.expect(f.Reply(""), Reply)
			key := r.expect(f, Original).Key
			r.now += 30 * time.Second
			if !r.expect(problem, Reply).Related || r.lifetime(key) != life-30*time.Second {
				t.Errorf("%v has %v left after an error", f, r.lifetime(key))
			}
			problem.To = b + ":0" // which did not send it
			r.expect(problem, Untracked)
			r.now += life
			r.expect(f.Reply(""), New)
		}
		r.expect(frame{From: a + ":0", To: b + ":0", Protocol: 47, Payload: "eight or more"}, Untracked)
		testenv.Must(t, r.open(frame{From: a + ":0", To: b + ":0", ICMP: testnet.Ping}))
		r.expect(frame{From: b + ":0", To: a + ":0", ICMP: testnet.Pong}, Reply)
		r.expect(frame{From: b + ":0", To: a + ":0", ICMP: testnet.Ping}, New)
	}
}

func TestTCPStates(t *testing.T) {
	const opening, established, closed = 100 * time.Second, 1000 * time.Second, 50 * time.Second
	const syn, ack, fin, rst = packet.TCPSyn, packet.TCPAck, packet.TCPFin | packet.TCPAck, packet.TCPRst
	type step struct {
		way   State
		flags packet.TCPFlags
		life  time.Duration
	}
	handshake := []step{{Original, syn, opening}, {Reply, syn | ack, opening}, {Original, ack, established}}
	for name, steps := range map[string][]step{
		"closed and used again": append(append(handshake, step{Reply, fin, established}, step{Original, fin, closed}, step{Reply, ack, closed}), handshake...),
		"a false reset":         append(handshake, step{Reply, rst, closed}, step{Original, ack, established}),
		"resets extend nothing": append(handshake, step{Reply, rst, closed}, step{Original, rst, closed - time.Second}),
		"never answered":        {{Original, syn, opening}, {Original, ack, opening}},
		"simultaneous open":     {{Original, syn, opening}, {Reply, syn, opening}, {Original, syn | ack, established}},
		"picked up":             {{Original, ack, opening}, {Reply, ack, opening}, {Original, ack, established}},
	} {
		r, f := newRig(t, Config{Connections: 1, Established: established, Transitory: opening, Closed: closed}), frame{From: "10.0.0.2:1", To: "192.0.2.2:2", Flags: steps[0].flags}
		testenv.Must(t, r.open(f))
		for i, s := range steps {
			next := map[State]frame{Original: f, Reply: f.Reply("")}[s.way]
			next.Flags, r.now = s.flags, r.now+time.Second
			if got := r.lifetime(r.expect(next, s.way).Key); got != s.life {
				t.Errorf("%s: step %d leaves %v, want %v", name, i, got, s.life)
			}
		}
	}
}

func numbered(i int) frame { return frame{From: fmt.Sprint("10.0.0.2:", 1+i), To: "192.0.2.2:53"} }

func TestRoomComesBack(t *testing.T) {
	const n = 1000
	r := newRig(t, Config{Connections: n})
	for round := 1; round <= 3; round++ {
		for i := range n {
			testenv.Must(t, r.open(numbered(i)))
		}
		if full, taken := r.open(numbered(n)), r.open(numbered(0).Reply("")); !errors.Is(full, table.ErrFull) || !errors.Is(taken, ErrExists) || r.Len() != n {
			t.Fatalf("a full table of %d gave %v and %v", r.Len(), full, taken)
		}
		r.now += 301 * time.Second
		testenv.Must(t, r.open(numbered(0))) // in its own old room
		for end := r.now + 311*time.Second; r.now < end; {
			if !r.Expire(r.now) {
				r.now += time.Second
			}
		}
		if r.Len() != 0 || r.ended != 2*round*(n+1) {
			t.Fatalf("%d are left, and %d directions have ended", r.Len(), r.ended)
		}
	}
	_, err := NewTable[int](Config{Closed: -1}, nil)
	testenv.WantError(t, err, "negative")
}

func TestWorkersOpenEachConnectionOnce(t *testing.T) {
	const n = 2000
	r := newRig(t, Config{Connections: n})
	var packets []Packet[int]
	for i := range n {
		packets = append(packets, r.track(numbered(i)))
	}
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for _, p := range packets {
				err := r.Open(&p, worker, p.Key.Reverse(), worker, 0)
				there, _ := r.Lookup(p.Key, 0)
				if back, found := r.Lookup(p.Key.Reverse(), 0); !found || back != there || (err == nil) != (there == worker) {
					t.Errorf("worker %d got %v, and then the values %d and %d", worker, err, there, back)
				}
			}
		})
	}
	workers.Wait()
}

func FuzzParse(f *testing.F) {
	for _, ends := range []frame{{From: "10.0.0.2:1", To: "192.0.2.2:2"}, {From: "[2001:db8::1]:1", To: "[2001:db8::2]:2", Flags: packet.TCPSyn}} {
		f.Add(testnet.Build(f, ends))
		f.Add(testnet.Build(f, frame{From: ends.To, To: ends.From, ICMP: testnet.TooBig, Quote: &ends}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		key, transport, ok := KeyOf(data)
		if ok && transport+packet.UDPLen > len(data) {
			t.Fatalf("a header at %d of %d bytes", transport, len(data))
		}
		if want, _ := table.FlowKeyOf(data); ok && (key.Protocol() == packet.ProtocolTCP || key.Protocol() == packet.ProtocolUDP) && key != want {
			t.Fatalf("got %v, want %v", key, want)
		}
	})
}

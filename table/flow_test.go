package table

import (
	"errors"
	"maps"
	"math"
	"net/netip"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func newTestFlows[K comparable, V any](t testing.TB, config FlowConfig) *Flows[K, V] {
	t.Helper()
	flows, err := NewFlows[K, V](config)
	testenv.Must(t, err)
	return flows
}

func mustInsertFlow[K comparable, V any](t testing.TB, flows *Flows[K, V], key K, value V, now time.Duration) {
	if _, err := flows.Insert(key, value, now); err != nil {
		t.Fatalf("with %d of %d flows: %v", flows.Len(), flows.Cap(), err)
	}
}

func numberedFlowKey(i int) FlowKey {
	client := netip.AddrFrom4([4]byte{10, 0, byte(i >> 24), byte(i >> 16)})
	return FlowKeyFrom(packet.ProtocolTCP, netip.AddrPortFrom(client, uint16(i)), netip.MustParseAddrPort("192.0.2.1:80"))
}

// flowModel is a table beside a list that is searched from end to end. The
// list counts ages, so it has no clock to wrap around.
type flowModel struct {
	flows        *Flows[uint8, int]
	list         []*listedFlow
	now, timeout time.Duration
}

type listedFlow struct {
	key          uint8
	value        int
	pointer      *int
	age, timeout time.Duration
}

func (f *listedFlow) due() bool { return f.timeout != 0 && f.age >= f.timeout }

func (m *flowModel) draw(t *rapid.T) (uint8, *listedFlow) {
	key := rapid.Uint8Max(uint8(2*m.flows.Cap())).Draw(t, "key")
	return key, m.find(key)
}

func (m *flowModel) find(key uint8) *listedFlow {
	for _, f := range m.list {
		if f.key == key {
			return f
		}
	}
	return nil
}

func (m *flowModel) remove(f *listedFlow) {
	m.list = slices.DeleteFunc(m.list, func(g *listedFlow) bool { return f == g })
}

func (m *flowModel) insert(t *rapid.T, key uint8, value int) {
	pointer, err := m.flows.Insert(key, value, m.now)
	m.remove(m.find(key))
	switch full := len(m.list) == m.flows.Cap(); {
	case full != errors.Is(err, ErrFull) || full != (pointer == nil):
		t.Fatalf("with %d others: %v", len(m.list), err)
	case !full:
		m.list = append(m.list, &listedFlow{key, value, pointer, 0, m.timeout})
	}
}

func (m *flowModel) found(t *rapid.T, key uint8, got *int) {
	var want *int
	if f := m.find(key); f != nil {
		want, f.age = f.pointer, 0
	}
	if got != want {
		t.Fatalf("key %d: got %p, want %p", key, got, want)
	}
}

func (m *flowModel) expire(t *rapid.T, limit int) {
	calls, again := 0, rapid.Bool().Draw(t, "insert again")
	removed := m.flows.Expire(m.now, limit, func(key uint8, value int) {
		f := m.find(key)
		if f == nil || !f.due() || f.value != value || m.flows.Peek(key) != nil {
			t.Fatalf("key %d expired with value %d, but is %+v", key, value, f)
		}
		m.remove(f)
		if calls++; again {
			m.insert(t, key, value+1)
		}
	})
	if removed != calls || removed > limit {
		t.Fatalf("%d removed and %d reported, with a limit of %d", removed, calls, limit)
	}
}

func (m *flowModel) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"insert": func(t *rapid.T) {
			for range rapid.IntRange(1, 8).Draw(t, "inserts") {
				key, _ := m.draw(t)
				m.insert(t, key, rapid.Int().Draw(t, "value"))
			}
		},
		"delete": func(t *rapid.T) {
			key, f := m.draw(t)
			if m.remove(f); m.flows.Delete(key) != (f != nil) {
				t.Fatalf("deleting %+v", f)
			}
		},
		"lookup": func(t *rapid.T) {
			key, _ := m.draw(t)
			m.found(t, key, m.flows.Lookup(key, m.now))
		},
		"burst": func(t *rapid.T) {
			keys := rapid.SliceOfN(rapid.Uint8(), 0, 3*flowBurst).Draw(t, "keys")
			values := slices.Repeat([]*int{new(int)}, len(keys))
			m.flows.LookupBurst(keys, values, m.now)
			for i, key := range keys {
				m.found(t, key, values[i])
			}
		},
		"set timeout": func(t *rapid.T) {
			key, f := m.draw(t)
			timeout := time.Duration(rapid.IntRange(0, 40).Draw(t, "timeout"))
			if m.flows.SetTimeout(key, timeout) != (f != nil) {
				t.Fatalf("setting the timeout of %+v", f)
			}
			if f != nil {
				f.timeout = timeout
			}
		},
		"wait": func(t *rapid.T) {
			d := time.Duration(rapid.IntRange(1, 20).Draw(t, "time"))
			m.now += d
			for _, f := range m.list {
				f.age += d
			}
		},
		"expire some": func(t *rapid.T) { m.expire(t, rapid.IntRange(0, 4).Draw(t, "limit")) },
		"expire all": func(t *rapid.T) {
			step := rapid.SampledFrom([]int{1, 3, m.flows.Cap()}).Draw(t, "step")
			for done := 0; done < m.flows.Cap(); done += step {
				m.expire(t, step)
			}
			if i := slices.IndexFunc(m.list, (*listedFlow).due); i >= 0 {
				t.Fatalf("%+v outlived a whole pass", m.list[i])
			}
		},
		"": func(t *rapid.T) {
			all := maps.Collect(m.flows.All())
			if len(all) != len(m.list) || m.flows.Len() != len(m.list) {
				t.Fatalf("%d flows yielded and %d counted, want %d", len(all), m.flows.Len(), len(m.list))
			}
			for _, f := range m.list {
				if all[f.key] != f.pointer || m.flows.Peek(f.key) != f.pointer || *f.pointer != f.value {
					t.Fatalf("%+v was lost, moved or changed", f)
				}
			}
		},
	}
}

func TestFlowsAgainstLinearScan(t *testing.T) {
	testenv.Seeded(t)
	for range 10 { // each table has another seed, and so other collisions
		rapid.Check(t, func(r *rapid.T) {
			config := FlowConfig{Capacity: rapid.IntRange(1, 32).Draw(r, "capacity"), Timeout: time.Duration(rapid.IntRange(0, 30).Draw(r, "timeout"))}
			start := rapid.SampledFrom([]time.Duration{0, -20, math.MaxInt32 - 20, math.MaxUint32 - 20, math.MaxInt64 - 20}).Draw(r, "start")
			m := flowModel{flows: newTestFlows[uint8, int](t, config), now: start, timeout: config.Timeout}
			r.Repeat(m.actions())
		})
	}
}

func TestFlowsReachTheirCapacityAgainAndAgain(t *testing.T) {
	for _, capacity := range []int{1, 1000, 1 << 15} {
		flows := newTestFlows[FlowKey, int](t, FlowConfig{Capacity: capacity})
		for round := range 3 {
			for i := range capacity {
				mustInsertFlow(t, flows, numberedFlowKey(round*capacity+i), round*capacity+i, 0)
			}
			slots, entries := slices.Clone(flows.slots), slices.Clone(flows.entries)
			if _, err := flows.Insert(numberedFlowKey(-1), 0, 1); !errors.Is(err, ErrFull) || !slices.Equal(slots, flows.slots) || !slices.Equal(entries, flows.entries) {
				t.Fatalf("one flow more than %d gave %v, or changed the table", capacity, err)
			}
			for key, value := range flows.All() {
				if key != numberedFlowKey(*value) || !flows.Delete(key) {
					t.Fatalf("%v has the value %d, or cannot be deleted", key, *value)
				}
			}
			if flows.Len() != 0 {
				t.Fatalf("%d flows are left", flows.Len())
			}
		}
	}
}

func TestFlowsTellApartKeysOfOneHash(t *testing.T) {
	flows := newTestFlows[uint64, uint64](t, FlowConfig{})
	byHash := map[uint32]uint64{}
	for key := uint64(1); ; key++ {
		if other := byHash[flows.hasher.hash(&key)]; other != 0 {
			mustInsertFlow(t, flows, other, other, 0)
			mustInsertFlow(t, flows, key, key, 0)
			if *flows.Peek(other) != other || !flows.Delete(other) || *flows.Peek(key) != key {
				t.Errorf("%d and %d were confused", key, other)
			}
			if another := newTestFlows[uint64, uint64](t, FlowConfig{}); another.hasher.hash(&key) == another.hasher.hash(&other) {
				t.Errorf("%d and %d collide in another table too", key, other)
			}
			return
		}
		byHash[flows.hasher.hash(&key)] = key
	}
}

func TestFlowsExpireBoundsItsWork(t *testing.T) {
	flows := newTestFlows[int, int](t, FlowConfig{Timeout: time.Second})
	for i := range 100 {
		mustInsertFlow(t, flows, i, i, 0)
	}
	if flows.Expire(time.Second-1, 10, nil); flows.sweep.next != 0 {
		t.Error("entries were examined before any was due")
	}
	for i := range 90 {
		flows.Lookup(i, time.Second-1)
	}
	for call, want := range []int{0, 0, 0, 10} {
		if got := flows.Expire(time.Second, 30, nil); got != want {
			t.Errorf("call %d removed %d flows, want %d", call, got, want)
		}
	}
}

func TestFlowsDoNotAllocate(t *testing.T) {
	flows := newTestFlows[FlowKey, int](t, FlowConfig{Capacity: 1, Timeout: 1})
	frame := flowFrame(t, packet.ProtocolTCP, "192.0.2.1:1", "192.0.2.2:2", false)
	var clock Clock
	expired := 0
	allocations := testing.AllocsPerRun(100, func() {
		now := clock.Now()
		key, _ := FlowKeyOf(frame)
		mustInsertFlow(t, flows, key, 1, now)
		_, _ = flows.Insert(key.Reverse(), 1, now) // is refused
		flows.Lookup(key, now)
		flows.LookupBurst([]FlowKey{key}, make([]*int, 1), now)
		flows.SetTimeout(key, 2)
		flows.Expire(now+2, 1, func(FlowKey, int) { expired++ })
	})
	if allocations != 0 || expired != 101 {
		t.Errorf("%v allocations, and %d of 101 flows expired", allocations, expired)
	}
}

func TestFlowsGiveTheCollectorNothingToScan(t *testing.T) {
	scannable := func() int64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	before := scannable()
	flows := newTestFlows[FlowKey, [3]uint64](t, FlowConfig{Capacity: 1 << 18})
	mustInsertFlow(t, flows, FlowKey{}, [3]uint64{}, 0)
	if grown := scannable() - before; grown > 256<<10 {
		t.Errorf("a table of 24 MiB added %d bytes to scan", grown)
	}
	runtime.KeepAlive(flows)
}

func flowsError[K comparable, V any](config FlowConfig) error {
	_, err := NewFlows[K, V](config)
	return err
}

func TestNewFlowsRefuses(t *testing.T) {
	type nested struct{ Names [2]struct{ Text string } }
	for want, err := range map[string]error{
		"netip.Addr cannot be a flow's key":            flowsError[netip.Addr, int](FlowConfig{}),
		"value.Names[i].Text (string) holds a pointer": flowsError[int, nested](FlowConfig{}),
		"value ([]uint8) holds a pointer":              flowsError[int, []byte](FlowConfig{}),
		"key (error) holds a pointer":                  flowsError[error, int](FlowConfig{}),
		"key[i] is a float32":                          flowsError[[2]float32, int](FlowConfig{}),
		"capacity of -1 flows":                         flowsError[int, int](FlowConfig{Capacity: -1}),
		"capacity of 134217729 flows":                  flowsError[int, int](FlowConfig{Capacity: 1<<27 + 1}),
		"capacity of 100000000 flows":                  flowsError[int, [4096]byte](FlowConfig{Capacity: 1e8}),
		"timeout of -1s":                               flowsError[int, int](FlowConfig{Timeout: -time.Second}),
	} {
		testenv.WantError(t, err, want)
	}
	testenv.Must(t, flowsError[int, float64](FlowConfig{}), flowsError[struct{}, struct{}](FlowConfig{}))
}

// checkFlowSpread fills a table with keys in a row, as a scan of ports makes.
func checkFlowSpread[K comparable](t *testing.T, key func(i int) K) {
	t.Helper()
	flows := newTestFlows[K, int](t, FlowConfig{Capacity: 4096})
	for i := range flows.Cap() {
		mustInsertFlow(t, flows, key(i), i, 0)
	}
	var extra uint32
	for at, slot := range flows.slots {
		if slot.entry != 0 {
			extra += (uint32(at) - slot.hash) % uint32(len(flows.slots))
		}
	}
	// Random hashes take half an extra probe for each key.
	if flows.Len() != flows.Cap() || int(extra) > flows.Cap() || *flows.Peek(key(9)) != 9 {
		t.Errorf("%d keys like %v take %d extra probes", flows.Len(), key(1), extra)
	}
}

func TestFlowsHashEveryPartOfAKey(t *testing.T) {
	checkFlowSpread(t, numberedFlowKey)
	checkFlowSpread(t, func(i int) uint64 { return uint64(i) << 52 })
	checkFlowSpread(t, func(i int) uint32 { return uint32(i) })
	for at := range 32 {
		checkFlowSpread(t, func(i int) (k [3]uint16) { k[at%3] = uint16(i); return k })
		checkFlowSpread(t, func(i int) (k [30]uint16) { k[at%30] = uint16(i); return k })
		checkFlowSpread(t, func(i int) (k [32]uint16) { k[at] = uint16(i); return k })
		checkFlowSpread(t, func(i int) (k [32]uint32) { k[at] = uint32(i); return k })
	}
}

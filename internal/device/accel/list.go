package accel

import (
	"maps"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
)

// Class is what telemetry knows of a class of devices, without linking it.
type Class struct {
	Name string // such as "cryptodev"
	// Counters names the places of [Counters] that are in use. The first three are the operations
	// enqueued, those dequeued, and bytes. Those from FirstFailure on count failed operations.
	Counters     []string
	FirstFailure int
}

// Reading is an open device's counters at one moment.
type Reading struct {
	Class
	ID     int // unique among the runtime's open devices
	Device string
	Driver string
	Queues int
	Values Counters
}

// Failed returns how many operations were dequeued with an error.
func (r Reading) Failed() (n uint64) {
	for _, count := range r.Values[r.FirstFailure:] {
		n += count
	}
	return n
}

type deviceList struct {
	sync.Mutex
	readers map[int]func() Reading // by ID
}

// Readings returns those of the runtime's open devices, in the order of their numbers.
func Readings(rt *eal.Runtime) (all []Reading) {
	l := eal.Shared[deviceList](rt)
	l.Lock()
	readers := maps.Clone(l.readers) // as a device's lock is taken before the list's
	l.Unlock()
	for _, id := range slices.Sorted(maps.Keys(readers)) {
		all = append(all, readers[id]())
	}
	return all
}

// list needs the device's lock. It returns the function that takes the device off the list.
func (d *Device[Op]) list(rt *eal.Runtime, s Setup) (unlist func()) {
	l, id := eal.Shared[deviceList](rt), d.life.ID()
	l.Lock()
	defer l.Unlock()
	if l.readers == nil {
		l.readers = map[int]func() Reading{}
	}
	l.readers[id] = func() Reading { return Reading{s.Class, id, s.Name, s.Driver, s.Queues, d.Counters(0, s.Queues)} }
	return sync.OnceFunc(func() {
		l.Lock()
		defer l.Unlock()
		delete(l.readers, id)
	})
}

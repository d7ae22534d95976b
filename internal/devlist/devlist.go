// Package devlist is a runtime's record of its open devices, of all classes. The
// runtime closes what is in it; classes join it through registry.Attach.
package devlist

import (
	"errors"
	"io"
	"slices"
	"sync"
)

// List is safe for concurrent use. The zero value is empty.
type List struct {
	mu      sync.Mutex
	refusal error    // set once the list is sealed
	entries []*Entry // oldest first
}

// Entry is one open device.
type Entry struct {
	list   *List
	name   string
	id     int
	device io.Closer
}

// Attach records a device, and claims its name unless that is empty.
func (l *List) Attach(name string, device io.Closer) (*Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return nil, l.refusal
	}
	used := make([]bool, len(l.entries)+1)
	for _, other := range l.entries {
		if other.name == name && name != "" {
			return nil, errors.New("a device of that name is already open; give each its own, as in net_null0 and net_null1")
		}
		if other.id < len(used) {
			used[other.id] = true
		}
	}
	e := &Entry{list: l, name: name, id: slices.Index(used, false), device: device}
	l.entries = append(l.entries, e)
	return e, nil
}

// Seal has every later Attach return refusal.
func (l *List) Seal(refusal error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = refusal
}

// CloseAll closes and detaches the devices, newest first.
func (l *List) CloseAll() error {
	l.mu.Lock()
	entries := slices.Clone(l.entries)
	l.mu.Unlock()
	var errs []error
	for _, e := range slices.Backward(entries) {
		errs = append(errs, e.device.Close())
		e.Detach()
	}
	return errors.Join(errs...)
}

// ID returns the device's number: the lowest that was free when it was attached.
func (e *Entry) ID() int { return e.id }

// Detach frees the name and number. It may be called more than once.
func (e *Entry) Detach() {
	e.list.mu.Lock()
	defer e.list.mu.Unlock()
	e.list.entries = slices.DeleteFunc(e.list.entries, func(other *Entry) bool { return other == e })
}

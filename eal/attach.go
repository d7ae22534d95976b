package eal

import (
	"errors"
	"io"
	"slices"
	"sync"
)

// deviceList is a runtime's open devices, of all classes.
type deviceList struct {
	mu      sync.Mutex
	sealed  bool
	entries []*Attachment // oldest first
}

// Attachment is a runtime's record of an open device.
type Attachment struct {
	list   *deviceList
	name   string
	id     int
	device io.Closer
}

// Attach has Close close a device, and claims its name unless that is empty. It is
// for a class of device, such as ethdev; programs and drivers need not call it.
func (rt *Runtime) Attach(name string, device io.Closer) (*Attachment, error) {
	l := &rt.devices
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sealed {
		return nil, ErrClosed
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
	e := &Attachment{list: l, name: name, id: slices.Index(used, false), device: device}
	l.entries = append(l.entries, e)
	return e, nil
}

// seal makes every later Attach fail.
func (l *deviceList) seal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sealed = true
}

// closeAll closes and detaches the devices, newest first.
func (l *deviceList) closeAll() error {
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
func (e *Attachment) ID() int { return e.id }

// Detach frees the name and number. It may be called more than once.
func (e *Attachment) Detach() {
	e.list.mu.Lock()
	defer e.list.mu.Unlock()
	e.list.entries = slices.DeleteFunc(e.list.entries, func(other *Attachment) bool { return other == e })
}

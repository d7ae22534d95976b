package hugepage

import (
	"errors"
	"io"
	"slices"
)

type owner struct{ io.Closer }

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

// OnClose has Close call f first, latest first, so that something made of
// blocks, such as a buffer pool, can free them. Each Close calls f until
// forget has been called, which f itself may do.
func (m *Memory) OnClose(f func() error) (forget func()) { return m.AddOwner(closerFunc(f)) }

// AddOwner is OnClose for a value, such as a pool, that Owners should list.
func (m *Memory) AddOwner(closer io.Closer) (forget func()) {
	o := &owner{closer}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.owners = append(m.owners, o)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.owners = slices.DeleteFunc(m.owners, func(other *owner) bool { return other == o })
	}
}

// Owners returns what Close would close first, oldest first.
func (m *Memory) Owners() (all []io.Closer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, o := range m.owners {
		all = append(all, o.Closer)
	}
	return all
}

func (m *Memory) closeOwners() (err error) {
	for _, o := range slices.Backward(m.Owners()) {
		err = errors.Join(err, o.Close())
	}
	return err
}

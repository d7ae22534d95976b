package hugepage

import (
	"errors"
	"slices"
)

type owner struct{ close func() error }

// OnClose has Close call f first, latest first, so that something made of
// blocks, such as a buffer pool, can free them. Each Close calls f until
// forget has been called, which f itself may do.
func (m *Memory) OnClose(f func() error) (forget func()) {
	o := &owner{f}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.owners = append(m.owners, o)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.owners = slices.DeleteFunc(m.owners, func(other *owner) bool { return other == o })
	}
}

func (m *Memory) closeOwners() (err error) {
	m.mu.Lock()
	owners := slices.Clone(m.owners)
	m.mu.Unlock()
	for _, o := range slices.Backward(owners) {
		err = errors.Join(err, o.close())
	}
	return err
}

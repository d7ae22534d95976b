package rdma

import (
	"errors"
	"fmt"
	"slices"
)

// ErrClosed is wrapped by the errors of a closed device, or of anything closed on it.
var ErrClosed = errors.New("closed")

func closedError(kind string) error { return fmt.Errorf("the %s is %w", kind, ErrClosed) }

// resource is a node in the tree of what a device holds.
type resource struct {
	parent   *resource
	children []*resource
	kind     string       // such as "queue pair"
	release  func() error // nil once closed
}

func (r *resource) adopt(child *resource, kind string, release func() error) {
	child.parent, child.kind, child.release = r, kind, release
	r.children = append(r.children, child)
}

// close stops at a failure, as the device may still be using that memory.
func (r *resource) close() error {
	if r.release == nil {
		return nil
	}
	for len(r.children) > 0 {
		if err := r.children[len(r.children)-1].close(); err != nil {
			return err
		}
	}
	if err := r.release(); err != nil {
		return err
	}
	r.release = nil
	if r.parent != nil {
		r.parent.children = slices.DeleteFunc(r.parent.children, func(c *resource) bool { return c == r })
	}
	return nil
}

// control runs f under the device's lock, unless r is closed.
func (d *Device) control(r *resource, f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.release == nil {
		return d.wrap(closedError(r.kind))
	}
	return d.wrap(f())
}

// create is control for a function that makes something.
func create[T any](d *Device, parent *resource, f func() (*T, error)) (made *T, err error) {
	err = d.control(parent, func() error {
		made, err = f()
		return err
	})
	return made, err
}

func (d *Device) closeResource(r *resource) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wrap(r.close())
}

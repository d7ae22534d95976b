// Package uverbsmock gives a sim.Host an RDMA device: its sysfs files, its node, and
// each context's event file. What the commands do is up to the caller.
package uverbsmock

import (
	"fmt"
	"path"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/sim"
)

// Driver is the kernel driver's side of one context.
type Driver struct {
	// Serve answers every call but MethodAllocAsyncEvent, with a unix.Errno.
	Serve func(*uverbs.Request) error
	// Mmap and Release are those of simfs.Ops, and may be nil.
	Mmap    func(offset int64, length int) (fd int, at int64, err error)
	Release func()
}

// Add makes a device, whose open is called each time its node is opened.
func Add(h *sim.Host, device uverbs.Device, id uverbs.DriverID, open func(*Events) Driver) {
	dir := path.Join(uverbs.VerbsClass, path.Base(device.Node))
	h.SetFile(uverbs.VerbsClass+"/abi_version", fmt.Sprintln(uverbs.CoreABI))
	h.SetFile(dir+"/ibdev", device.Name+"\n")
	h.SetFile(dir+"/abi_version", strconv.Itoa(device.ABI)+"\n")
	if device.PCI != "" {
		h.SetLink(dir+"/device", "/sys/bus/pci/devices/"+device.PCI)
	}
	if device.Netdev != "" {
		h.SetFile(path.Join(uverbs.DeviceClass, device.Name, "ports/1/gid_attrs/ndevs/0"), device.Netdev+"\n")
	}
	h.FS().SetNode(device.Node, func() (simfs.Ops, error) {
		events := &Events{host: h}
		driver := open(events)
		return simfs.Ops{Mmap: driver.Mmap, Release: driver.Release, Ioctl: func(request uint32, arg []byte) (int, error) {
			r, err := uverbs.ParseRequest(request, arg)
			switch {
			case err != nil:
				return 0, err
			case r.Driver != id:
				return 0, unix.EINVAL
			case r.Method == uverbs.MethodAllocAsyncEvent:
				return 0, events.open(r)
			}
			return 0, driver.Serve(r)
		}}, nil
	})
}

// Events is a context's queue of asynchronous events. Any goroutine may use it.
type Events struct {
	host *sim.Host

	mu      sync.Mutex
	file    *simfs.File
	pending []uverbs.AsyncEvent
}

func (e *Events) open(r *uverbs.Request) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.file != nil || !r.Has(uverbs.AttrAsyncEventFD) {
		return unix.EINVAL
	}
	if e.file, err = e.host.FS().NewFile("[infinibandevent]", simfs.Ops{Read: e.read}); err == nil {
		r.SetObject(uverbs.AttrAsyncEventFD, uverbs.Handle(e.file.Fd()))
	}
	return err
}

// Raise queues an event. As in Linux, it is lost if the context has no event file.
func (e *Events) Raise(event uverbs.AsyncEvent) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.file != nil {
		e.pending = append(e.pending, event)
		e.file.SetReadable(true)
	}
}

func (e *Events) read(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pending) == 0 {
		return 0, unix.EAGAIN
	}
	data := uverbs.Encode(e.pending[0])
	if len(p) < len(data) {
		return 0, unix.EINVAL
	}
	e.pending = e.pending[1:]
	e.file.SetReadable(len(e.pending) > 0)
	return copy(p, data), nil
}

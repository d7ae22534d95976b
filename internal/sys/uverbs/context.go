package uverbs

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Private is a command's driver data: what the provider sends, and room for the
// kernel driver's answer. Either may be empty. Memory whose address is inside In
// must be outside the Go heap.
type Private struct{ In, Out []byte }

// Context is an open device. Any goroutine may call it, but not during Close.
type Context struct {
	Device
	// Vectors is the number of completion interrupt vectors.
	Vectors int

	host        host.Host
	driver      DriverID
	file, async host.File
}

// Open makes a context on a device that belongs to the given kernel driver.
func Open(h host.Host, device Device, driver DriverID, private Private) (*Context, error) {
	file, err := h.Open(device.Node)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; %s", err, pod.Or(pod.DeviceAccess, "give this user read and write access to it, as rdma-core's udev rules do"))
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; %s", err, pod.Or(pod.RDMAAbsent, "in a container, pass it in, as with --device "+device.Node))
	case err != nil:
		return nil, err
	}
	c := &Context{Device: device, host: h, driver: driver, file: file}
	vectors := Blank[uint32]()
	err = c.Call(MethodGetContext).Out(AttrContextVectors, vectors).private(private).Do()
	if err == nil {
		c.async, err = c.Call(MethodAllocAsyncEvent).CreateFile(AttrAsyncEventFD)
	}
	if err != nil {
		return nil, errors.Join(c.Error("make a context", err), file.Close())
	}
	c.Vectors = int(Decode[uint32](vectors))
	return c, nil
}

// Close ends the context. Once its mappings are gone too, the kernel destroys
// every object that is left.
func (c *Context) Close() error { return errors.Join(c.async.Close(), c.file.Close()) }

// CreateFile is Create for a method that makes a file. Reading it never blocks.
func (c *Call) CreateFile(id AttrID) (host.File, error) {
	fd, err := c.Create(id)
	if err != nil {
		return nil, err
	}
	file := c.context.host.Adopt(int(fd))
	if err := unix.SetNonblock(file.Fd(), true); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (c *Call) private(p Private) *Call { return c.In(AttrDriverIn, p.In).Out(AttrDriverOut, p.Out) }

// Mmap maps what the driver offers at an offset, with the PROT_ flags in prot.
func (c *Context) Mmap(offset uint64, length, prot int) ([]byte, error) {
	mapped, err := c.file.Mmap(int64(offset), length, prot)
	return mapped, c.Error("map device memory", err)
}

// Fd returns the descriptor that Mmap maps. Whoever has it has the whole context.
func (c *Context) Fd() int { return c.file.Fd() }

// Munmap ends a mapping.
func (c *Context) Munmap(mapped []byte) error {
	return c.Error("unmap device memory", c.file.Munmap(mapped))
}

// EventFd returns a descriptor that polls readable while NextEvent has one.
func (c *Context) EventFd() int { return c.async.Fd() }

// NextEvent takes an asynchronous event, if one waits. It never blocks.
func (c *Context) NextEvent() (event AsyncEvent, ok bool, err error) {
	data := Blank[AsyncEvent]()
	switch n, err := c.async.Read(data); {
	case errors.Is(err, unix.EAGAIN):
		return event, false, nil
	case err != nil:
		return event, false, c.Error("read an event", err)
	case n != len(data):
		return event, false, c.Error("read an event", unix.EIO)
	}
	return Decode[AsyncEvent](data), true, nil
}

// Error says that action failed on this device, or is nil if err is.
func (c *Context) Error(action string, err error) error {
	var hint string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EPROTONOSUPPORT), errors.Is(err, unix.ENOTTY):
		hint = "; the kernel or the device lacks this call, and Linux 5.10 or later is needed"
	case errors.Is(err, unix.EIO):
		hint = "; the device may have been removed or reset: close it and open it again"
	}
	return fmt.Errorf("%s: %s: %w%s", c.Name, action, err, hint)
}

// PinError is Error for a call that makes the kernel pin memory.
func (c *Context) PinError(err error) error {
	err = c.Error("pin memory", err)
	switch {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EPERM): // EPERM is a limit of 0
		return fmt.Errorf("%w; registered memory counts against the locked-memory limit: %s", err, pod.RaiseLockedMemory())
	case errors.Is(err, unix.EFAULT):
		return fmt.Errorf("%w; the memory must be mapped, writable, and not a file on disk", err)
	}
	return err
}

package vfio

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
)

// InterruptKind is a way for a device to interrupt.
type InterruptKind uint32

// The kinds of interrupt.
const (
	MSI  InterruptKind = abi.MSI
	MSIX InterruptKind = abi.MSIX
)

// String returns the name that the PCI specification uses.
func (k InterruptKind) String() string {
	if k == MSI {
		return "MSI"
	}
	return "MSI-X"
}

// Vectors returns how many vectors of a kind the device has, which may be none.
// On a uio driver it is always none.
func (d *Device) Vectors(kind InterruptKind) (int, error) {
	if kind != MSI && kind != MSIX {
		return 0, d.named(errors.New("the kind of interrupt must be MSI or MSIX"))
	}
	if d.uio != nil {
		return 0, d.named(d.file.do(func() error { return nil }))
	}
	info, err := call(&d.file, abi.DeviceGetIRQInfo, abi.IRQInfo{Index: uint32(kind)})
	if err != nil {
		return 0, d.named(fmt.Errorf("asking about %v: %w", kind, err))
	}
	return int(info.Count), nil
}

// EnableInterrupts turns on vectors 0 to n-1, which stay the device's to close.
// They arrive only while bus mastering is on.
func (d *Device) EnableInterrupts(kind InterruptKind, n int) ([]*Interrupt, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch most, err := d.Vectors(kind); {
	case err != nil:
		return nil, err
	case d.interrupts != nil:
		return nil, d.named(fmt.Errorf("%v is already on: call DisableInterrupts first", d.kind))
	case n < 1 || n > most:
		return nil, d.named(fmt.Errorf("%d %v vectors were asked for, and the device has %d", n, kind, most))
	}
	if err := d.connect(kind, n); err != nil {
		d.closeInterrupts()
		return nil, d.named(fmt.Errorf("turning on %d %v vectors: %w", n, kind, err))
	}
	return slices.Clone(d.interrupts), nil
}

func (d *Device) connect(kind InterruptKind, n int) error {
	d.kind = kind
	var fds []byte
	for range n {
		fd, err := eventfd.New()
		if err != nil {
			return err
		}
		d.interrupts = append(d.interrupts, &Interrupt{int(fd), os.NewFile(uintptr(fd), "interrupt")})
		fds = binary.NativeEndian.AppendUint32(fds, uint32(fd))
	}
	set := abi.IRQSet{Flags: abi.IRQDataEventfd | abi.IRQActionTrigger, Index: uint32(kind), Count: uint32(n)}
	available, err := d.file.Ioctl(abi.DeviceSetIRQs, abi.Encode(set, fds...))
	if err == nil && available > 0 {
		return fmt.Errorf("the machine can spare only %d: use fewer queues", available)
	}
	return err
}

// DisableInterrupts turns all vectors off and closes them.
func (d *Device) DisableInterrupts() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.interrupts == nil {
		return nil
	}
	if _, err := call(&d.file, abi.DeviceSetIRQs, abi.IRQSet{Flags: abi.IRQDataNone | abi.IRQActionTrigger, Index: uint32(d.kind)}); err != nil {
		return d.named(fmt.Errorf("turning off %v: %w", d.kind, err))
	}
	d.closeInterrupts()
	return nil
}

func (d *Device) closeInterrupts() {
	for _, i := range d.interrupts {
		_ = i.file.Close() // an eventfd has nothing to flush
	}
	d.interrupts = nil
}

// Interrupt is one vector. Interrupts that nobody has taken yet merge into one.
type Interrupt struct {
	fd   int
	file *os.File
}

// Fd returns a non-blocking eventfd that is readable while an interrupt is
// pending, for use with poll. It is valid until the vector is turned off.
func (i *Interrupt) Fd() int { return i.fd }

// Clear takes a pending interrupt, and reports whether there was one.
func (i *Interrupt) Clear() (pending bool) {
	if raw, err := i.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { pending = eventfd.FD(fd).Clear() }) // a closed vector has none
	}
	return pending
}

// Wait takes the next interrupt. It returns ctx's error, or [ErrClosed] once the
// vector is turned off. One goroutine at a time may wait.
func (i *Interrupt) Wait(ctx context.Context) error {
	expired := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = i.file.SetReadDeadline(time.Now()) // fails only if closed, which ends the read too
		close(expired)
	})
	_, err := i.file.Read(make([]byte, 8))
	if !stop() {
		<-expired
		_ = i.file.SetReadDeadline(time.Time{})
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ctx.Err()
	case errors.Is(err, os.ErrClosed):
		return ErrClosed
	}
	return err
}

package vfio

import (
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/uio"
)

// reach opens the device's file in the way that its kernel driver allows.
func (d *Device) reach(rt *eal.Runtime) (err error) {
	if pci.IsUIO(d.info.Driver) {
		d.uio, err = uio.Open(d.host, d.info)
		d.file.file, d.release = d.uio, func() error { return nil }
		return err
	}
	if err := checkBinding(d.host, d.info); err != nil {
		return err
	}
	// Every kernel with VFIO used to have groups, so their nodes are the ones that
	// people grant. The device's own is for when those are missing or forbidden.
	group := eal.Shared[container](rt)
	d.release = func() error { return group.release(d.info) }
	d.file.file, d.domain, err = group.openDevice(rt, d.info)
	if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES) {
		return err
	}
	node, cdevErr := cdevNode(d.host, d.info)
	if node != "" {
		own := eal.Shared[iommufd](rt)
		d.release = own.release
		if d.file.file, d.domain, cdevErr = own.openDevice(rt, d.info, node); !errors.Is(cdevErr, unix.ENOENT) && !errors.Is(cdevErr, unix.EACCES) {
			return cdevErr
		}
	}
	return errors.Join(err, cdevErr)
}

// unconfined remembers the devices that a runtime has warned of.
type unconfined struct{ sync.Map }

func (d *Device) warnUnconfined(rt *eal.Runtime) {
	if _, again := eal.Shared[unconfined](rt).LoadOrStore(d.info.Address, true); !again {
		log := rt.Logger("eal")
		log.Warn().Stringer("device", d.info.Address).Str("kernel_driver", d.info.Driver).
			Msg("no IOMMU confines this device's DMA: it can reach all of the machine's memory")
	}
}

// deviceFile has a device's regions: a host.File of VFIO's, or a uio.Function.
type deviceFile interface {
	pci.ConfigFile
	io.Closer
	Mmap(offset int64, length, prot int) ([]byte, error)
	Munmap(mapped []byte) error
}

// guardedFile lets calls race with Close, and fails those that come too late.
type guardedFile struct {
	mu   sync.RWMutex
	file deviceFile // nil once closed
}

func (g *guardedFile) use(f func(deviceFile) (int, error)) (int, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.file == nil {
		return 0, ErrClosed
	}
	return f(g.file)
}

func (g *guardedFile) Pread(p []byte, offset int64) (int, error) {
	return g.use(func(f deviceFile) (int, error) { return f.Pread(p, offset) })
}

func (g *guardedFile) Pwrite(p []byte, offset int64) (int, error) {
	return g.use(func(f deviceFile) (int, error) { return f.Pwrite(p, offset) })
}

// Ioctl is for VFIO's files alone.
func (g *guardedFile) Ioctl(request uint32, arg []byte) (int, error) {
	return g.use(func(f deviceFile) (int, error) { return f.(ioctler).Ioctl(request, arg) })
}

// do calls f unless the file is closed.
func (g *guardedFile) do(f func() error) error {
	_, err := g.use(func(deviceFile) (int, error) { return 0, f() })
	return err
}

func (g *guardedFile) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	file := g.file
	g.file = nil
	return file.Close()
}

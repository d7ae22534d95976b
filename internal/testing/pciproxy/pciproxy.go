// Package pciproxy plugs device models into a QEMU guest, so that the guest's
// kernel and programs drive them.
//
// Registers and memory go through QEMU's x-pci-proxy-dev. Its interrupts need
// KVM, so a model's are written to the guest's APIC through qtest.
package pciproxy

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/sim"
)

const firstSlot = 4

// Address returns the PCI address in the guest of the nth model, from 0.
func Address(n int) string { return fmt.Sprintf("0000:00:%02x.0", firstSlot+n) }

// Attach adds models to the configuration of a guest that is yet to start, and
// serves them until the test ends. That fails if a model's DMA was refused.
//
// The guest must have one CPU, and no IOMMU or guest.DMAOnlyIOMMU. Call Attach
// once for it, with its IOMMU already set. A model is never reset after boot.
func Attach(t testing.TB, config *guest.Config, models ...sim.Model) {
	t.Helper()
	if config.CPUs > 1 || config.IOMMU == guest.FullIOMMU {
		t.Fatal("x-pci-proxy-dev works with one CPU, and without interrupt remapping")
	}
	config.SharedMemory = true
	var running sync.WaitGroup
	t.Cleanup(running.Wait) // after the sockets are closed
	conn, fd := connect(t, config)
	config.Args = append(config.Args, "-chardev", fmt.Sprintf("socket,id=qtest0,fd=%d", fd), "-object", "qtest,id=qtest,chardev=qtest0,log=/dev/null")
	machine := newQtest(conn)
	for i, model := range models {
		d, err := newDevice(model, machine, firstSlot+i, config.IOMMU != guest.WithoutIOMMU)
		if err != nil {
			t.Fatal(err)
		}
		conn, fd := connect(t, config)
		config.Args = append(config.Args, "-device", fmt.Sprintf("x-pci-proxy-dev,id=model%d,fd=%d,addr=%x", i, fd, d.slot))
		running.Go(func() {
			if err := d.run(conn); err != nil {
				t.Errorf("the model at %s: %v", Address(i), err)
			}
		})
	}
}

// connect returns one end of a socket, and QEMU's descriptor for the other.
func connect(t testing.TB, config *guest.Config) (ours *net.UnixConn, theirs int) {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	near, far := os.NewFile(uintptr(pair[0]), "proxy"), os.NewFile(uintptr(pair[1]), "proxy")
	conn, err := net.FileConn(near)
	if err = errors.Join(err, near.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(conn.Close(), far.Close()); err != nil {
			t.Error(err)
		}
	})
	config.Files = append(config.Files, far)
	return conn.(*net.UnixConn), 2 + len(config.Files)
}

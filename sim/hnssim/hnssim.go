// Package hnssim models a HiSilicon HIP08 or HIP09 RoCE adapter together with
// its kernel driver, beneath the uverbs calls of a [sim.Host]. It speaks RoCEv2
// over IPv4 on any Ethernet port.
//
// It reads a provider's rings, owner bits and doorbells, checks keys, bounds and
// state changes, and, like the adapter, flushes a failed queue pair only when
// it is moved to the error state. A connection to the adapter's own address, and
// a datagram with the loopback indicator, never reach the port.
//
// With --sim hns the keys are chip (hip08 or hip09), ip, and port: an Ethernet
// device with semicolons for its commas, as in "port=net_memif0;role=server".
// Its driver must be linked. Without a port, what is sent to the wire is lost.
package hnssim

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/internal/sim/uverbsmock"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// Config describes an adapter. The zero value is a HIP09 with no cable.
type Config struct {
	// HIP08 is the older chip, which has no datagrams and no direct WQE.
	HIP08 bool
	IP    netip.Addr // IPv4; 192.0.2.1 by default
	// Port is the cable. The model leases its first queues, and takes its address
	// and MTU, until the host is closed.
	Port *ethdev.Port

	_ [0]func() // not comparable, so that it can gain a list
}

// Model is an attached adapter. Any goroutine may use it.
type Model struct {
	name, address string
	hip08         bool
	mtu           uverbs.MTU
	stop          chan struct{}
	stopped       sync.WaitGroup
	closePort     func() error // if the model opened it

	mu         sync.Mutex
	engine     roce.Engine
	cable      *roce.Cable
	contexts   map[*context]struct{}
	lastNumber uint32 // of an object; all kinds share it, so that mixing them up fails
}

// Attach plugs an adapter into a host, which closes it.
func Attach(h *sim.Host, c Config) (*Model, error) {
	m := &Model{hip08: c.HIP08, mtu: mtu4096, stop: make(chan struct{}), contexts: map[*context]struct{}{}, lastNumber: reservedQPs}
	m.engine.Address = roce.Address{MAC: packet.RandomMAC(), IP: cmp.Or(c.IP, netip.AddrFrom4([4]byte{192, 0, 2, 1}))}
	if !m.engine.Address.IP.Is4() {
		return nil, fmt.Errorf("hnssim: %v: the model speaks only IPv4", c.IP)
	}
	others, err := uverbs.Scan(h)
	if err != nil {
		return nil, err
	}
	if c.Port != nil {
		info := c.Port.Info()
		for m.engine.Address.MAC = info.MAC; m.mtu > 1 && m.mtu.Bytes()+transportOverhead > info.MTU; {
			m.mtu--
		}
		if m.cable, err = roce.Plug(c.Port); err != nil {
			return nil, fmt.Errorf("hnssim: %w", err)
		}
	}
	device, err := h.Attach(function{m}, sim.Slot{Driver: "hns3"})
	if err != nil {
		return nil, errors.Join(err, function{m}.Close())
	}
	m.name, m.address = fmt.Sprint("hns_", len(others)), device.Address()
	node := fmt.Sprint(uverbs.NodeDir, "/uverbs", len(others))
	uverbsmock.Add(h, uverbs.Device{Name: m.name, Node: node, PCI: m.address}, rdmaabi.DriverHNS, m.open)
	m.stopped.Go(m.run)
	return m, nil
}

// Name returns the device's name, such as "hns_0".
func (m *Model) Name() string { return m.name }

// Address returns the device's PCI address.
func (m *Model) Address() string { return m.address }

func (m *Model) run() {
	// Sleeping leaves the CPU to the program under test, at some cost in latency.
	const patience, longestNap = 200, time.Millisecond
	for idle := 0; ; idle++ {
		select {
		case <-m.stop:
			return
		default:
		}
		if m.poll() {
			idle = 0
		} else if idle > patience {
			time.Sleep(min(time.Duration(idle-patience)*time.Microsecond, longestNap))
		}
	}
}

func (m *Model) poll() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for c := range m.contexts {
		c.hearDoorbells()
	}
	if m.cable == nil {
		return m.engine.Poll(time.Now(), func([]byte) bool { return true })
	}
	return m.cable.Poll(&m.engine, time.Now())
}

// function is the adapter's place on the PCI bus. The kernel has its registers.
type function struct{ *Model }

func (f function) Describe() sim.Description {
	d := sim.Description{ID: pci.ID{Vendor: vendorHuawei, Device: deviceID}, Class: 0x020000, Revision: 0x30}
	if f.hip08 {
		d.Revision = 0x21
	}
	return d
}

func (function) Connect(sim.Bus)                {}
func (function) ReadRegister(int, int, []byte)  {}
func (function) WriteRegister(int, int, []byte) {}
func (function) Reset()                         {}

func (f function) Close() error {
	close(f.stop)
	f.stopped.Wait()
	if f.cable != nil {
		f.cable.Unplug()
	}
	if f.closePort != nil {
		return f.closePort()
	}
	return nil
}

func init() { sim.Register("hns", fromOption) }

func fromOption(h *sim.Host, args *eal.DeviceArgs) (device string, err error) {
	var c Config
	chip, port := "hip09", ""
	args.Choice("chip", &chip, "hip08", "hip09")
	args.Unmarshal("ip", &c.IP)
	args.Text("port", &port)
	c.HIP08 = chip == "hip08"
	closePort := func() error { return nil }
	if port != "" {
		if c.Port, closePort, err = openPort(strings.ReplaceAll(port, ";", ",")); err != nil {
			return "", err
		}
	}
	m, err := Attach(h, c)
	if err != nil {
		return "", errors.Join(err, closePort())
	}
	m.closePort = closePort
	return m.address, nil
}

// openPort uses a runtime of its own, as the cable is outside the simulated machine.
func openPort(device string) (port *ethdev.Port, closePort func() error, err error) {
	rt, err := eal.Init(eal.Config{NoPCI: true, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		return nil, nil, err
	}
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	if err == nil {
		port, err = ethdev.Open(rt, device, ethdev.Config{Pool: pool})
	}
	if err != nil {
		return nil, nil, errors.Join(err, rt.Close())
	}
	return port, rt.Close, nil
}

package main

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

const (
	blocked, allowed = 69, 53
	patience         = time.Minute
)

// bench is a mock machine with two virtio NICs, which the real driver drives.
type bench struct {
	host    *sim.Host
	rt      *eal.Runtime
	nics    [2]*virtionet.Model
	devices [2]*sim.Device
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBench fails the test at its end if a buffer, file or DMA mapping has leaked,
// or a device has reached for memory that it was not given.
func newBench(t *testing.T) (b bench) {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	b.host = sim.New(sim.Config{})
	t.Cleanup(func() { check(t, b.host.Close()) })
	config := eal.Config{Host: b.host, Memory: hugepage.Config{Policy: hugepage.Never}}
	var err error
	for i := range b.nics {
		b.nics[i], err = virtionet.New(virtionet.Config{})
		check(t, err)
		b.devices[i], err = b.host.Attach(b.nics[i], sim.Slot{})
		check(t, err)
		config.Devices = append(config.Devices, b.devices[i].Address())
	}
	b.rt, err = eal.Init(config)
	check(t, err)
	t.Cleanup(func() { check(t, b.rt.Close()) })
	return b
}

// start runs a filter until ctx ends. The channel gives its result.
func (b bench) start(ctx context.Context, t *testing.T) (*filter, <-chan error) {
	f, err := openFilter(b.rt, blocked)
	check(t, err)
	done := make(chan error, 1)
	go func() { done <- f.run(ctx, b.rt) }()
	return f, done
}

// expect requires a NIC to send exactly these frames next.
func (b bench) expect(t *testing.T, nic int, want ...[]byte) {
	t.Helper()
	var got [][]byte
	for deadline := time.Now().Add(patience); len(got) < len(want) && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		got = append(got, b.nics[nic].Collect()...)
	}
	if !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("NIC %d sent %x, want %x", nic, got, want)
	}
}

func udpTo(port uint16) []byte {
	frame := make([]byte, 60)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: packet.MAC{2, 0, 0, 0, 0, 2}, Type: packet.EtherTypeIPv4})
	udp := packet.IPv4(ip).Encode(packet.IPv4Fields{
		Source: netip.MustParseAddr("192.0.2.1"), Destination: netip.MustParseAddr("192.0.2.2"), Protocol: packet.ProtocolUDP, TTL: 64,
	})
	packet.UDP(udp).Encode(packet.UDPFields{SourcePort: 1024, DestinationPort: port})
	return frame
}

func TestBlocksOnePortBothWays(t *testing.T) {
	b := newBench(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	f, done := b.start(ctx, t)
	for from, nic := range b.nics {
		for _, port := range []uint16{allowed, blocked, allowed + 1} {
			nic.Inject(udpTo(port))
		}
		b.expect(t, 1-from, udpTo(allowed), udpTo(allowed+1))
	}
	stop()
	if check(t, <-done); f.blocked != 2 {
		t.Errorf("%d packets are counted as blocked, want 2", f.blocked)
	}
}

func TestStopsWhenADeviceIsPulledOut(t *testing.T) {
	b := newBench(t)
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	_, done := b.start(ctx, t)
	b.nics[0].Inject(udpTo(allowed))
	b.expect(t, 1, udpTo(allowed))

	for range 1000 { // so that it fails with packets in flight
		b.nics[0].Inject(udpTo(allowed))
	}
	b.devices[1].Remove()
	if err := <-done; err == nil || !strings.Contains(err.Error(), b.devices[1].Address()) || !strings.Contains(err.Error(), pci.ErrRemoved.Error()) {
		t.Errorf("the filter ended with %v", err)
	}
}

func TestReportsAFailedSystemCall(t *testing.T) {
	b := newBench(t)
	finish := b.host.FailCall(10, syscall.EIO)
	_, err := openFilter(b.rt, blocked)
	if call := finish(); !errors.Is(err, syscall.EIO) {
		t.Errorf("%q failed, and opening returned %v", call, err)
	}
}

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// wiredModel is a NIC's model with the far end of its cable.
type wiredModel struct {
	polledModel
	mac       packet.MAC
	inject    func(frame []byte) bool
	objection func() error    // to what a driver has done
	sent      func() [][]byte // since the last call, which is made inside Bus.Do
}

type polledModel interface {
	sim.Model
	sim.Poller
}

// treadmillFrames are kept waiting in the receive ring, which is twice as long.
const treadmillFrames = 256

// A treadmill is a model that finishes its work before a doorbell's store returns, and
// receives a frame for each that it sends. So a driver always finds a full burst.
type treadmill struct {
	wiredModel
	burst, round int // packets
	frame, reply []byte

	bus     sim.Bus // whose lock guards the rest
	turning bool
	packets int    // that came back
	faults  int    // changed frames, and bursts that were not full
	step    func() // unless nil, follows each doorbell
}

// countedDatagram returns a frame of the kind that is counted.
func countedDatagram(to packet.MAC, sourcePort uint16, size int) []byte {
	frame, from := make([]byte, size), netip.MustParseAddr("192.0.2.1")
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: packet.MAC{2, 0, 0, 0, 0, 0xfe}, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: from, Destination: from.Next(), Protocol: packet.ProtocolUDP, TTL: 64}))
	udp.Encode(packet.UDPFields{SourcePort: sourcePort, DestinationPort: 9})
	udp.FillChecksum(from, from.Next())
	return frame
}

// load chooses the frames, while the treadmill stands still.
func (m *treadmill) load(size, burst int) {
	frame := countedDatagram(m.mac, 9, size)
	reply := slices.Clone(frame)
	packet.Ethernet(reply).SwapAddresses()
	m.burst, m.frame, m.reply = burst, frame, reply
}

func (m *treadmill) Connect(bus sim.Bus) {
	m.bus = bus
	m.wiredModel.Connect(bus)
}

// Poll leaves a turning treadmill to the doorbells, so that timing plays no part.
func (m *treadmill) Poll() bool { return !m.turning && m.wiredModel.Poll() }

func (m *treadmill) WriteRegister(bar, offset int, p []byte) {
	if m.wiredModel.WriteRegister(bar, offset, p); !m.turning {
		return
	}
	m.receive(0)
	frames := m.sent()
	if len(frames) != 0 && len(frames) != m.burst || slices.ContainsFunc(frames, func(f []byte) bool { return !bytes.Equal(f, m.reply) }) {
		m.faults++
	}
	m.packets += len(frames)
	if m.receive(len(frames)); m.step != nil {
		m.step()
	}
}

// receive has n frames arrive, and the model do all that it can.
func (m *treadmill) receive(n int) {
	for range n {
		m.inject(m.frame)
	}
	for m.wiredModel.Poll() {
	}
}

// await calls done under the lock until it is true, and reports whether that took less than minutes.
func (m *treadmill) await(pause time.Duration, done func() bool) (ok bool) {
	for start := time.Now(); !ok && time.Since(start) < 4*time.Minute; {
		time.Sleep(pause)
		m.bus.Do(func() { ok = done() })
	}
	return ok
}

func (m *treadmill) awaitForwarding() error {
	m.bus.Do(func() { m.sent() })
	if !m.await(500*time.Millisecond, func() bool { return len(m.sent()) > 0 || !m.inject(m.frame) }) {
		return errors.New("no frame came back")
	}
	return nil
}

// start needs the lock.
func (m *treadmill) start() {
	m.sent()
	m.turning, m.packets, m.faults = true, 0, 0
	m.receive(treadmillFrames)
}

// measure waits for a program to forward, and returns its instructions a packet in each round.
func (m *treadmill) measure(machine *monitor) (rounds []float64, _ error) {
	if err := m.awaitForwarding(); err != nil {
		return nil, err
	}
	defer m.bus.Do(func() { m.turning = false })
	stopped := func(f func()) uint64 { return machine.instructions(func() { m.bus.Do(f) }) }
	before := stopped(m.start)
	for round := range 1 + countedRounds { // the first is for warming up
		if !m.await(10*time.Millisecond, func() bool { return m.packets >= m.round }) {
			return nil, errors.New("frames stopped coming back")
		}
		var packets, faults int
		after := stopped(func() { packets, faults, m.packets, m.faults = m.packets, m.faults, 0, 0 })
		if round > 0 && faults > 0 {
			return nil, fmt.Errorf("%d bursts were not %d frames with their addresses swapped", faults, m.burst)
		}
		rounds, before = append(rounds, float64(after-before)/float64(packets)), after
	}
	return rounds[1:], nil
}

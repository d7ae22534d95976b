// Package forward is the engine of "gopmd fwd": it moves packets between ports
// in the modes of DPDK's testpmd.
//
// [OpenPorts] opens a runtime's devices on a pool that fits them, [New] lays
// out the streams, and [Engine.Run] polls them. A stream joins one receive queue
// to one transmit queue and belongs to one worker.
package forward

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gopmd/gopmd/packet"
)

// Mode is what a stream does with packets.
type Mode string

const (
	IO       Mode = "io"       // forward untouched
	MAC      Mode = "mac"      // forward from the output port's address to its peer's
	MACSwap  Mode = "macswap"  // forward with the Ethernet addresses exchanged
	Checksum Mode = "csum"     // as MAC, with IPv4, TCP and UDP checksums recomputed
	RxOnly   Mode = "rxonly"   // receive and free
	TxOnly   Mode = "txonly"   // generate one flow and never receive
	FlowGen  Mode = "flowgen"  // generate many flows, and free what is received
	ICMPEcho Mode = "icmpecho" // answer ARP, neighbour solicitations and pings
)

func (m Mode) generates() bool { return m == TxOnly || m == FlowGen }

// Topology says which port sends what another receives.
type Topology string

const (
	Paired  Topology = "paired"  // 0 with 1, 2 with 3; an odd last port with itself
	Chained Topology = "chained" // each to the next, and the last to the first
	Loop    Topology = "loop"    // each to itself
)

func (t Topology) output(input, ports int) int {
	switch {
	case t == Chained:
		return (input + 1) % ports
	case t == Paired && input^1 < ports:
		return input ^ 1
	}
	return input
}

// Idle is what a worker does while no packets come.
type Idle string

const (
	Poll  Idle = "poll"
	Sleep Idle = "sleep"
)

// Defaults and limits of a Config.
const (
	DefaultBurst    = 32
	MaxBurst        = 512
	DefaultFrameLen = 64
	DefaultFlows    = 1024
	MaxFlows        = 1 << 24
	MinRate         = 1
	MaxRate         = 1e10
	maxSegments     = 255
)

// Config says how to forward. The zero value forwards untouched between pairs
// of ports, until it is cancelled or the input files end.
type Config struct {
	Mode      Mode
	PortModes map[int]Mode // exceptions to Mode, by input port
	Topology  Topology
	Burst     int
	Depth     int           // as the ports were given it
	Workers   int           // the most to use; 0 for all
	Duration  time.Duration // from the first poll; 0 for no limit
	Idle      Idle

	// Retry makes every packet wait for a full output, as those of a file do.
	Retry bool
	// FixChecksums passes received packets through packet.RepairChecksum, as a
	// capture taken before its host's adapter had finished them needs.
	FixChecksums bool
	// TxFirst sends one burst of TxOnly's frames on each stream, once its link is up.
	TxFirst bool
	// MoreBursts follow TxFirst's burst, between forwarded ones, as the output has room.
	MoreBursts int
	// OutlastFiles keeps the run going after the input files have ended.
	OutlastFiles bool
	// Peers has the address that an output port sends to in MAC, Checksum and
	// TxOnly. The default is 02:00:00:00:00:<port>.
	Peers map[int]packet.MAC

	Traffic Traffic
	// Rate is the packets a second that each port generates; 0 for all that it takes.
	Rate float64
	// Latency stamps FlowGen's frames and times those that come back, but for the
	// ones of a port's first LatencyWarmup.
	Latency       bool
	LatencyWarmup time.Duration
}

// Traffic describes generated frames. Zero fields have testpmd's values for the mode.
type Traffic struct {
	Segments            []int // lengths, whose sum is the frame's without an FCS
	Source, Destination netip.Addr
	Ports               *packet.UDPFields
	Flows               int  // consecutive destinations that FlowGen cycles through
	MultiFlow           bool // whether TxOnly varies the source port
}

func (t Traffic) frameLen() (n int) {
	for _, length := range t.Segments {
		n += length
	}
	return n
}

func (c Config) withDefaults() Config {
	c.Mode, c.Topology, c.Idle = cmp.Or(c.Mode, IO), cmp.Or(c.Topology, Paired), cmp.Or(c.Idle, Poll)
	c.Burst, c.Traffic.Flows = cmp.Or(c.Burst, DefaultBurst), cmp.Or(c.Traffic.Flows, DefaultFlows)
	if len(c.Traffic.Segments) == 0 {
		c.Traffic.Segments = []int{DefaultFrameLen}
	}
	return c
}

// Check reports what is wrong with c for so many ports, before any is opened.
func (c Config) Check(ports int) error {
	c = c.withDefaults()
	err := cmp.Or(
		oneOf("port topology", c.Topology, Paired, Chained, Loop),
		oneOf("idle policy", c.Idle, Poll, Sleep),
		within("the number of ports (--vdev or -a)", ports, 1, math.MaxUint16),
		within("the burst", c.Burst, 1, MaxBurst),
		within("the number of flows", c.Traffic.Flows, 1, MaxFlows),
		within("the number of segments", len(c.Traffic.Segments), 1, maxSegments),
		within("a segment's length", slices.Min(c.Traffic.Segments), 1, math.MaxUint16),
		within("a segment's length", slices.Max(c.Traffic.Segments), 1, math.MaxUint16),
		within("a generated frame's length", c.Traffic.frameLen(), headersLen, math.MaxUint16),
	)
	for port := range ports {
		err = cmp.Or(err, oneOf("forwarding mode", c.modeOf(port), IO, MAC, MACSwap, Checksum, RxOnly, TxOnly, FlowGen, ICMPEcho))
	}
	for port := range c.Peers {
		err = cmp.Or(err, within("a peer's port", port, 0, ports-1))
	}
	for _, a := range []netip.Addr{c.Traffic.Source, c.Traffic.Destination} {
		if a.IsValid() && !a.Is4() {
			err = cmp.Or(err, fmt.Errorf("generated frames are IPv4, which %v is not", a))
		}
	}
	return cmp.Or(err, c.checkTiming())
}

func (c Config) checkTiming() error {
	switch {
	case c.Rate != 0 && !(c.Rate >= MinRate && c.Rate <= MaxRate):
		return fmt.Errorf("the rate is %g: choose %d to %g packets a second", c.Rate, MinRate, MaxRate)
	case c.Rate != 0 && !c.Mode.generates():
		return fmt.Errorf("--rate paces generated packets, and %s makes none: add --forward-mode=flowgen or txonly", c.Mode)
	case !c.Latency && c.LatencyWarmup != 0:
		return errors.New("--latency-warmup needs --latency")
	case !c.Latency:
		return nil
	case c.Mode != FlowGen:
		return fmt.Errorf("--latency times generated packets that come back, which %s cannot: use --forward-mode=flowgen", c.Mode)
	case c.Idle == Sleep:
		return errors.New("--latency would time the generator's own sleep: leave out --idle=sleep")
	case c.Traffic.frameLen() < stampedLen:
		return fmt.Errorf("--latency needs frames of %d bytes or more for its stamp: raise --txpkts", stampedLen)
	case c.Duration > 0 && c.LatencyWarmup >= c.Duration:
		return errors.New("--latency-warmup leaves no time to measure in: make --duration longer")
	}
	return nil
}

func (c Config) modeOf(port int) Mode { return cmp.Or(c.PortModes[port], c.Mode) }

func (c Config) peerOf(port int) packet.MAC {
	if mac, ok := c.Peers[port]; ok {
		return mac
	}
	return packet.MAC{0: 2, 4: byte(port >> 8), 5: byte(port)}
}

func oneOf[T ~string](what string, value T, choices ...T) error {
	if slices.Contains(choices, value) {
		return nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return fmt.Errorf("unknown %s %.80q: choose one of %s", what, value, strings.Join(names, ", "))
}

func within(what string, value, lowest, highest int) error {
	if value < lowest || value > highest {
		return fmt.Errorf("%s is %d: choose %d to %d", what, value, lowest, highest)
	}
	return nil
}

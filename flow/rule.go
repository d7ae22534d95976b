// Package flow describes flow rules as plain values: which received packets a rule
// matches, and what it does with them. ethdev.Port.AddRule puts a rule to work on
// any port, in hardware where the device can and otherwise in software.
//
//	dns := flow.Rule{Drop: true, Count: true, Match: flow.Match{Outer: flow.Headers{
//		EtherType: flow.Is(packet.EtherTypeIPv4),
//		Protocol:  flow.Is(packet.ProtocolUDP),
//		DstPort:   flow.Is[uint16](53),
//	}}}
//
// One rule acts on a packet. Of those that match, it is the one with the lowest
// Priority, and of equals the one that was added first. [Match.Matches] and [Winner]
// define that meaning, and every port keeps to it.
package flow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// The limits on rules. A device may have lower ones, past which rules run in software.
const (
	MaxRules    = 1 << 16 // on one port
	MaxPriority = 1<<16 - 1
	MaxMark     = 0xffffef
	MaxQueues   = 512 // in one rule
	HashKeyLen  = 40
)

// Rule is a match and the actions to take on it. A rule without actions lets its
// packets through as if there were no rules, and so shields them from later ones.
type Rule struct {
	// Priority orders the rules that match a packet: the lowest wins.
	Priority int
	Match    Match

	// Drop discards the packet.
	Drop bool
	// Queues sends the packet to a receive queue. With several, it is RSS: a packet
	// whose Toeplitz hash is h goes to Queues[h % MaxQueues % len(Queues)], and one
	// that has none of the HashFields to Queues[0]. The outer headers are hashed.
	Queues     []int
	HashFields packet.HashFields // packet.HashAll by default
	HashKey    []byte            // packet.DefaultRSSKey by default
	// Mark is what the packet's mbuf.Buf.Mark returns. A mark of 0 needs Marked.
	Mark   uint32
	Marked bool
	// Count counts the packets that the rule wins, and their bytes.
	Count bool

	// Place says where the rule may run.
	Place Place
}

// Place is where a rule runs.
type Place uint8

// The places.
const (
	Anywhere Place = iota // in hardware if possible
	Hardware              // before the packet reaches the process: in the NIC, or in an XDP program
	Software              // in the worker that receives the packet
)

// String returns "anywhere", "hardware" or "software".
func (p Place) String() string {
	if p > Software {
		return fmt.Sprintf("Place(%d)", uint8(p))
	}
	return [...]string{"anywhere", "hardware", "software"}[p]
}

// MarshalText returns the same name as String.
func (p Place) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// Canonical checks the rule, and returns a copy that shares no memory with it and
// leaves nothing implied. Its Match is canonical, Marked is set if there is a mark,
// and HashFields and HashKey are set exactly if there are several Queues.
func (r Rule) Canonical() (Rule, error) {
	r.Marked = r.Marked || r.Mark != 0
	err := r.checkActions()
	if err != nil {
		return Rule{}, err
	}
	if r.Match, err = r.Match.Canonical(); err != nil {
		return Rule{}, err
	}
	key, fields := r.HashKey, r.HashFields
	r.Queues, r.HashKey, r.HashFields = append([]int(nil), r.Queues...), nil, 0
	if len(r.Queues) > 1 {
		r.HashKey, r.HashFields = packet.DefaultRSSKey(), cmp.Or(fields, packet.HashAll)
		copy(r.HashKey, key)
	}
	return r, nil
}

func (r Rule) checkActions() error {
	switch {
	case r.Priority < 0 || r.Priority > MaxPriority:
		return fmt.Errorf("priority %d: choose 0 to %d", r.Priority, MaxPriority)
	case r.Place > Software:
		return fmt.Errorf("%v: choose Anywhere, Hardware or Software", r.Place)
	case r.Drop && (len(r.Queues) > 0 || r.Marked):
		return errors.New("a dropped packet cannot have a queue or a mark: remove one of the actions")
	case r.Mark > MaxMark:
		return fmt.Errorf("mark %d: choose 0 to %d", r.Mark, MaxMark)
	case len(r.Queues) > MaxQueues:
		return fmt.Errorf("%d queues: a rule spreads over at most %d", len(r.Queues), MaxQueues)
	case len(r.Queues) > 0 && slices.Min(r.Queues) < 0:
		return fmt.Errorf("queue %d: queues are numbered from 0", slices.Min(r.Queues))
	case len(r.Queues) == 0 && (r.HashFields != 0 || len(r.HashKey) > 0):
		return errors.New("RSS has no queues to spread over: list them")
	case r.HashFields&^packet.HashAll != 0:
		return fmt.Errorf("RSS fields %#x: choose among the bits of packet.HashAll", uint32(r.HashFields))
	case len(r.HashKey) != 0 && len(r.HashKey) != HashKeyLen:
		return fmt.Errorf("an RSS key of %d bytes: give %d", len(r.HashKey), HashKeyLen)
	}
	return nil
}

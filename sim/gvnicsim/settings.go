package gvnicsim

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// The commands that neither make nor destroy anything.

type configureRSS struct {
	Types              uint16
	Algorithm, _       uint8
	KeySize, TableSize uint16
	KeyAt, TableAt     uint64
}

func (c *configureRSS) String() string {
	return fmt.Sprintf("CONFIGURE_RSS types=%#x algorithm=%d key=%d table=%d", c.Types, c.Algorithm, c.KeySize, c.TableSize)
}

// run leaves alone whatever is given as 0.
func (c *configureRSS) run(m *Model) error {
	if m.config.Old {
		return errUnimplemented
	}
	if c.Algorithm > 1 || c.KeySize != 0 && c.KeySize != keySize || c.TableSize != 0 && c.TableSize != tableSize {
		return errors.New("the algorithm or a size was not offered")
	}
	if c.KeySize != 0 {
		m.key = m.read(c.KeyAt, keySize)
	}
	m.hashTypes = cmp.Or(c.Types, m.hashTypes)
	m.rehash()
	if c.TableSize == 0 {
		return nil
	}
	table := make([]uint32, tableSize)
	if _, err := binary.Decode(m.read(c.TableAt, 4*tableSize), be, table); err != nil {
		return err
	} else if slices.Max(table) >= uint32(m.config.Pairs) {
		return errors.New("there is no such queue")
	}
	m.table = table
	return nil
}

const allHashTypes = 0x1ff

func (m *Model) rehash() {
	var fields packet.HashFields
	for n, field := range []packet.HashFields{packet.HashIPv4, packet.HashTCPv4, packet.HashIPv6, 0, packet.HashTCPv6, 0, packet.HashUDPv4, packet.HashUDPv6} {
		if m.hashTypes>>n&1 != 0 {
			fields |= field
		}
	}
	if hasher, err := packet.NewHasher(m.key, fields); err != nil {
		m.refuse("%v", err)
	} else {
		m.hasher = hasher
	}
}

type queryRSS struct{ Length, Address uint64 }

func (c *queryRSS) String() string { return fmt.Sprint("QUERY_RSS length=", c.Length) }

func (c *queryRSS) run(m *Model) error {
	const length, toeplitz = 8 + keySize + 4*tableSize, 1
	if m.config.Old || c.Length < length {
		return errors.New("it was not offered, or has too little room")
	}
	reply := append(append(be.AppendUint16(be.AppendUint32(nil, length), m.hashTypes), toeplitz, 0), m.key...)
	for i := range uint32(tableSize) {
		reply = be.AppendUint32(reply, m.queueOf(i))
	}
	m.write(c.Address, reply)
	return nil
}

// queueOf spreads hashes over the queues that exist, until the driver sets a table.
func (m *Model) queueOf(hash uint32) uint32 {
	if m.table != nil {
		return m.table[hash%tableSize]
	}
	open := uint32(1)
	for open < maxPairs && m.rx[open] != nil {
		open++
	}
	return hash % tableSize % open
}

type setParameter struct {
	Type, _ uint32
	Value   uint64
}

func (c *setParameter) String() string {
	return fmt.Sprintf("SET_DRIVER_PARAMETER type=%d value=%d", c.Type, c.Value)
}

func (c *setParameter) run(m *Model) error {
	return require(c.Type == 1 && c.Value <= uint64(m.config.MTU), "it is not an MTU that the network has")
}

type reportStats struct{ Length, Address, Interval uint64 }

func (c *reportStats) String() string {
	return fmt.Sprintf("REPORT_STATS length=%d interval=%d", c.Length, c.Interval)
}

func (c *reportStats) run(m *Model) error {
	m.reportAt, m.reportLen = c.Address, int(min(c.Length, 1<<20))
	return require(c.Length == 0 || c.Length%16 == 8, "it is not a header and whole entries")
}

// The statistics of a receive queue, which are numbered from 65.
const (
	allDrops = iota
	noBuffers
	overMRU
	_ // invalid checksums, which the model passes on
	statistics
)

// drop counts a frame. The real device would update the end of the report only once an interval.
func (m *Model) drop(q *rxQueue, reason int) {
	q.drops[allDrops]++
	q.drops[reason]++
	var entries []byte
	for _, q := range m.rx {
		for i := 0; q != nil && i < statistics; i++ {
			entries = be.AppendUint64(be.AppendUint32(be.AppendUint32(entries, uint32(65+i)), uint32(q.id)), q.drops[i])
		}
	}
	if len(entries) < m.reportLen {
		m.write(m.reportAt+uint64(m.reportLen-len(entries)), entries)
	}
}

type reportLinkSpeed struct{ Address uint64 }

func (*reportLinkSpeed) String() string { return "REPORT_LINK_SPEED" }

func (c *reportLinkSpeed) run(m *Model) error {
	m.write(c.Address, be.AppendUint64(nil, mbps))
	return nil
}

// enum gve_l3_type and gve_l4_type
const (
	l3Other, l3IPv4, l3IPv6 = 1, 2, 3
	l4Other, l4TCP, l4UDP   = 1, 2, 3
)

// ptype numbers the packet types, in a way that a driver can learn only from the map.
func ptype(l3, l4 int) int { return 900 - 50*l3 + 7*l4 }

type getPtypeMap struct{ Length, Address uint64 }

func (c *getPtypeMap) String() string { return fmt.Sprint("GET_PTYPE_MAP length=", c.Length) }

func (c *getPtypeMap) run(m *Model) error {
	types := make([]byte, 2*1024)
	if !m.config.DQO || c.Length != uint64(len(types)) {
		return errors.New("the format or the length is wrong")
	}
	for l3 := l3Other; l3 <= l3IPv6; l3++ {
		for l4 := l4Other; l4 <= l4UDP; l4++ {
			copy(types[2*ptype(l3, l4):], []byte{byte(l3), byte(l4)})
		}
	}
	m.write(c.Address, types)
	return nil
}

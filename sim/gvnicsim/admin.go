package gvnicsim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

const (
	commandSize                            = 64
	passed, invalidArgument, unimplemented = 1, 0xfffffff7, 0xfffffffe

	defaultRing, leastRing, greatestRing = 1024, 256, 4096
	txPages, registeredPages             = 256, 1 << 17
	counters, firstCounter               = 2 * maxPairs, 7
	keySize, tableSize                   = 40, 128
	rawAddressing                        = 0xffffffff
	mbps                                 = 32000
)

var errUnimplemented = errors.New("unimplemented")

// A command's body is its struct in gve_adminq.h. String leaves the addresses out.
type command interface {
	fmt.Stringer
	run(m *Model) error
}

func newCommand(opcode uint32) command {
	return map[uint32]command{
		0x1: new(describeDevice), 0x2: new(configureResources), 0x3: new(registerPageList), 0x4: new(unregisterPageList),
		0x5: new(createTxQueue), 0x6: new(createRxQueue), 0x7: new(destroyTxQueue), 0x8: new(destroyRxQueue),
		0x9: new(deconfigureResources), 0xa: new(configureRSS), 0xb: new(setParameter), 0xc: new(reportStats),
		0xd: new(reportLinkSpeed), 0xe: new(getPtypeMap), 0xf: new(verifyDriver), 0x12: new(queryRSS),
	}[opcode]
}

func (m *Model) execute(at uint64) {
	raw, status := m.read(at, commandSize), uint32(unimplemented)
	if c := newCommand(be.Uint32(raw)); c != nil {
		n, err := binary.Decode(raw[8:], be, c)
		if len(bytes.Trim(slices.Concat(raw[4:8], raw[8+n:]), "\x00")) > 0 {
			err = errors.New("its status or padding is not zero")
		}
		if err == nil {
			err = c.run(m)
		}
		if m.trace(c.String()); err == nil {
			status = passed
		} else if !errors.Is(err, errUnimplemented) {
			status = invalidArgument
			m.refuse("%v: %v", c, err)
		}
	}
	m.write(at+4, be.AppendUint32(nil, status))
}

// require returns the rule as an error, unless it is kept.
func require(kept bool, rule string) error {
	if kept {
		return nil
	}
	return errors.New(rule)
}

type verifyDriver struct{ Length, Address uint64 }

func (c *verifyDriver) String() string { return fmt.Sprint("VERIFY_DRIVER length=", c.Length) }

func (c *verifyDriver) run(m *Model) error {
	const capabilitiesAt, gqiQPL, dqoRDA, altMiss = 16, 1 << 0, 1 << 3, 1 << 4
	if m.config.Old {
		return errUnimplemented
	}
	capabilities := be.Uint64(m.read(c.Address+capabilitiesAt, 8))
	m.altMiss = capabilities&altMiss != 0
	return require(c.Length == 304 && capabilities&gqiQPL != 0 && (!m.config.DQO || capabilities&dqoRDA != 0), "the driver must know the format")
}

type describeDevice struct {
	Address         uint64
	Version, Length uint32
}

func (c *describeDevice) String() string {
	return fmt.Sprintf("DESCRIBE_DEVICE version=%d length=%d", c.Version, c.Length)
}

func (c *describeDevice) run(m *Model) error {
	const modifyRing, jumboFrames, rssConfig, beforeJumbo = 1 << 0, 1 << 2, 1 << 7, 1500
	var options []uint16
	count, features := uint16(0), uint16(jumboFrames)
	option := func(id, supported uint16, body ...uint16) {
		count++
		options = append(append(options, id, uint16(4+2*len(body)), 0, 0, 0, supported), body...)
	}
	option(0x8, 0, uint16(m.config.MTU), 0)
	option(0x7fff, 0) // of the future, to be skipped
	if !m.config.Old {
		features |= modifyRing | rssConfig
		option(0x6, modifyRing, greatestRing, greatestRing, leastRing, leastRing)
		option(0xe, 0, keySize, tableSize)
	}
	if m.config.DQO {
		option(0x4, features, 0, 0)
	} else {
		option(0x3, features)
	}
	mac := m.config.MAC[:]
	description, err := binary.Append(be.AppendUint64(nil, registeredPages), be, append([]uint16{
		0, defaultRing, defaultRing, uint16(m.config.Pairs), uint16(min(m.config.MTU, beforeJumbo)), counters, txPages, defaultRing,
		be.Uint16(mac), be.Uint16(mac[2:]), be.Uint16(mac[4:]), count, uint16(40 + 2*len(options)), 0, 0, 0,
	}, options...))
	if err = errors.Join(err, require(c.Version == 1 && c.Length >= page, "it needs version 1 and a page")); err == nil {
		m.write(c.Address, description)
	}
	return err
}

type configureResources struct {
	CountersAt, BlocksAt                  uint64
	Counters, Blocks, Stride, FirstVector uint32
	Format                                uint8
}

func (c *configureResources) String() string {
	return fmt.Sprintf("CONFIGURE_DEVICE_RESOURCES counters=%d blocks=%d stride=%d first=%d format=%d", c.Counters, c.Blocks, c.Stride, c.FirstVector, c.Format)
}

func (c *configureResources) run(m *Model) error {
	if err := errors.Join(
		require(!m.configured, "it was given before"),
		require(c.Format == 2+uint8(bit(0, m.config.DQO)), "the format was not offered"),
		require(c.Counters == counters && c.Blocks <= 2*uint32(m.config.Pairs) && c.Stride >= 4 && c.FirstVector <= 1, "a count is wrong"),
	); err != nil {
		return err
	}
	m.findDoorbells()
	m.configured, m.countersAt, m.blocks, m.firstBlock = true, c.CountersAt, int(c.Blocks), int(c.FirstVector)
	for block := range c.Blocks {
		m.mask(int(block))
		m.write(c.BlocksAt+uint64(block)*uint64(c.Stride), be.AppendUint32(nil, blockBells+block))
	}
	return nil
}

type deconfigureResources struct{}

func (*deconfigureResources) String() string { return "DECONFIGURE_DEVICE_RESOURCES" }

func (*deconfigureResources) run(m *Model) error {
	m.configured, m.blocks = false, 0
	return require(m.tx == [maxPairs]*txQueue{} && m.rx == [maxPairs]*rxQueue{}, "queues remain")
}

type registerPageList struct {
	ID, Pages         uint32
	Address, PageSize uint64
}

func (c *registerPageList) String() string {
	return fmt.Sprintf("REGISTER_PAGE_LIST id=%d pages=%d size=%d", c.ID, c.Pages, c.PageSize)
}

func (c *registerPageList) run(m *Model) error {
	total := uint64(c.Pages)
	for _, list := range m.pageLists {
		total += uint64(len(list))
	}
	if m.config.DQO || m.pageLists[c.ID] != nil || c.Pages == 0 || total > registeredPages || c.PageSize != 0 && c.PageSize != page {
		return errors.New("the format, the id or a size is wrong")
	}
	pages := make([]uint64, c.Pages)
	_, err := binary.Decode(m.read(c.Address, 8*len(pages)), be, pages)
	m.pageLists[c.ID] = pages
	return errors.Join(err, require(!slices.ContainsFunc(pages, func(at uint64) bool { return at%page != 0 }), "a page is not aligned"))
}

type unregisterPageList struct{ ID uint32 }

func (c *unregisterPageList) String() string { return fmt.Sprint("UNREGISTER_PAGE_LIST id=", c.ID) }

func (c *unregisterPageList) run(m *Model) error {
	defer delete(m.pageLists, c.ID)
	return require(m.pageLists[c.ID] != nil, "there is no such list")
}

// newRing checks what the two directions have in common. Older drivers give GQI's size as 0.
func (m *Model) newRing(id, block, pageList uint32, size uint16, requests, results uint64) (ring, error) {
	r := ring{id: int(id), block: int(block), size: uint32(size), pages: m.pageLists[pageList], requests: requests, results: results}
	if size == 0 && !m.config.DQO {
		r.size = defaultRing
	}
	return r, errors.Join(
		require(id < uint32(m.config.Pairs) && block < uint32(m.blocks), "there is no such queue or notification block"),
		require(m.config.DQO && pageList == rawAddressing || r.pages != nil, "there is no such page list"),
		require(r.size == defaultRing || !m.config.Old && r.size >= leastRing && r.size <= greatestRing && bits.OnesCount32(r.size) == 1, "the size was not offered"),
		require((requests|results)%page == 0, "a ring is not aligned"),
	)
}

// announce tells the driver a new queue's doorbell and counter.
func (m *Model) announce(resources uint64, doorbell, counter int) {
	m.doorbells.Write32(4*doorbell, 0)
	m.write(resources, be.AppendUint32(be.AppendUint32(nil, uint32(doorbell)), uint32(counter)))
}

type createTxQueue struct {
	ID, _                uint32
	Resources, Ring      uint64
	PageList, Block      uint32
	Completions          uint64
	Size, CompletionSize uint16
}

func (c *createTxQueue) String() string {
	return fmt.Sprintf("CREATE_TX_QUEUE id=%d list=%d block=%d size=%d completions=%d", c.ID, int32(c.PageList), c.Block, c.Size, c.CompletionSize)
}

func (c *createTxQueue) run(m *Model) error {
	r, err := m.newRing(c.ID, c.Block, c.PageList, c.Size, c.Ring, c.Completions)
	if err != nil {
		return err
	}
	if m.tx[c.ID] != nil || m.config.DQO != (bits.OnesCount16(c.CompletionSize) == 1) || len(r.pages) > txPages {
		return errors.New("it exists, or its completion ring or page list is wrong")
	}
	m.tx[c.ID] = &txQueue{ring: r, completionSize: uint32(c.CompletionSize)}
	m.announce(c.Resources, txBells+r.id, firstCounter+r.id)
	if !m.config.DQO {
		m.writeCounter(m.tx[c.ID])
	}
	return nil
}

type createRxQueue struct {
	ID, Index, _, Block          uint32
	Resources, Results, Requests uint64
	PageList                     uint32
	Size, BufferSize, BufferRing uint16
	Coalesce, _                  uint8 // which the model never does
}

func (c *createRxQueue) String() string {
	return fmt.Sprintf("CREATE_RX_QUEUE id=%d index=%d list=%d block=%d size=%d buffer=%d buffers=%d rsc=%d",
		c.ID, c.Index, int32(c.PageList), c.Block, c.Size, c.BufferSize, c.BufferRing, c.Coalesce)
}

func (c *createRxQueue) run(m *Model) error {
	r, err := m.newRing(c.ID, c.Block, c.PageList, c.Size, c.Requests, c.Results)
	if err != nil {
		return err
	}
	suits := c.BufferSize == 2048 && uint32(len(r.pages)) >= r.size
	if m.config.DQO {
		suits = c.BufferSize >= 1024 && c.BufferSize < 1<<14 && c.BufferSize%128 == 0 && c.BufferRing == c.Size
	}
	if m.rx[c.ID] != nil || !suits {
		return errors.New("it exists, or its buffers are wrong")
	}
	m.rx[c.ID] = &rxQueue{ring: r, bufferSize: int(c.BufferSize)}
	m.announce(c.Resources, rxBells+r.id, 0)
	return nil
}

type (
	destroyTxQueue struct{ ID uint32 }
	destroyRxQueue struct{ ID uint32 }
)

func (c *destroyTxQueue) String() string     { return fmt.Sprint("DESTROY_TX_QUEUE id=", c.ID) }
func (c *destroyRxQueue) String() string     { return fmt.Sprint("DESTROY_RX_QUEUE id=", c.ID) }
func (c *destroyTxQueue) run(m *Model) error { return destroy(&m.tx, c.ID) }
func (c *destroyRxQueue) run(m *Model) error { return destroy(&m.rx, c.ID) }

func destroy[Q txQueue | rxQueue](queues *[maxPairs]*Q, id uint32) error {
	if id >= maxPairs || queues[id] == nil {
		return errors.New("there is no such queue")
	}
	queues[id] = nil
	return nil
}

package gve

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/pmd/kit"
)

// Registers and commands are big-endian, as is all of GQI. DQO is little-endian.
var be, le = binary.BigEndian, binary.LittleEndian

// gve_register.h
const (
	registerBAR, doorbellBAR = 0, 2

	regDeviceStatus  = 0x00
	regDriverStatus  = 0x04
	regMaxTxQueues   = 0x08
	regMaxRxQueues   = 0x0c
	regAdminPage     = 0x10
	regAdminDoorbell = 0x14
	regAdminCounter  = 0x18
	regDriverVersion = 0x1f
	regAdminHigh     = 0x20
	regAdminLow      = 0x24
	regAdminLength   = 0x28

	statusWantsReset, statusLinkUp, statusIsReset = 1 << 1, 1 << 2, 1 << 4
	driverRun, driverReset                        = 1 << 0, 1 << 1
)

// gve_adminq.h
const (
	opDescribeDevice     = 0x1
	opConfigureResources = 0x2
	opRegisterPageList   = 0x3
	opCreateTxQueue      = 0x5
	opCreateRxQueue      = 0x6
	opConfigureRSS       = 0xa
	opReportStats        = 0xc
	opReportLinkSpeed    = 0xd
	opGetPacketTypes     = 0xe
	opVerifyDriver       = 0xf

	commandPassed, commandUnimplemented = 1, 0xfffffffe

	commandLen, pageSize = 64, 4096
)

// Linux waits 2 s for a command, and warns of a reset after 10 s.
const commandTimeout, resetTimeout = 5 * time.Second, 10 * time.Second

var errGone = errors.New("the device has been removed: its registers read as all ones")

// An area is DMA memory that is contiguous for the device.
type area struct {
	bytes []byte
	iova  uint64
}

// control is the registers and the admin queue.
type control struct {
	registers vfio.Registers
	revision  uint8
	// blocks counts the notification blocks. Each has the MSI-X vector of its number: first
	// the transmit queues', and then the receive queues'. The next vector is for the status.
	blocks       int
	maxRx, maxTx int

	commands area
	scratch  area // for what a command reads or writes
	issued   uint32
}

// findControl reads what can be known without DMA (gve_probe and gve_init_priv in gve_main.c).
func findControl(function *vfio.Device) (*control, error) {
	const revisionAt, tableSizeMask = 8, 0x7ff
	bar, err := function.BAR(registerBAR)
	if err != nil {
		return nil, err
	}
	capabilities, err := function.Config().Capabilities()
	if err != nil {
		return nil, err
	}
	// A uio driver offers no vectors, so ask configuration space how many there are.
	msix := slices.IndexFunc(capabilities, func(c pci.Capability) bool { return c.ID == pci.CapMSIX })
	if msix < 0 {
		return nil, errors.New("the device has no MSI-X table, which says how many queues it has")
	}
	lastVector, err := function.Config().Read16(capabilities[msix].Offset + 2)
	revision, err2 := function.Config().Read16(revisionAt)
	c := &control{registers: bar.Registers(be), revision: uint8(revision), blocks: int(lastVector & tableSizeMask &^ 1)}
	c.maxRx = int(min(c.registers.Read32(regMaxRxQueues), uint32(c.blocks/2)))
	c.maxTx = int(min(c.registers.Read32(regMaxTxQueues), uint32(c.blocks/2)))
	return c, errors.Join(err, err2, c.registers.Err())
}

// reset has the device forget the admin queue, and with it all memory (gve_adminq_release).
func (c *control) reset() error {
	if c.revision == 0 {
		c.registers.Write32(regAdminPage, 0)
	} else {
		c.registers.Write32(regDriverStatus, driverReset)
	}
	return c.await(resetTimeout, "a reset", func() bool {
		if c.revision == 0 {
			return c.registers.Read32(regAdminPage) == 0
		}
		return c.registers.Read32(regDeviceStatus)&statusIsReset != 0
	})
}

func (c *control) await(timeout time.Duration, what string, done func() bool) error {
	gone := func() bool { return c.registers.Read32(regDeviceStatus) == math.MaxUint32 }
	switch finished := kit.Await(timeout, func() bool { return done() || gone() }); {
	case gone():
		return errors.Join(errGone, c.registers.Err())
	case !finished:
		return fmt.Errorf("the device did not finish %s in %v", what, timeout)
	}
	return nil
}

// startAdmin introduces the driver, and gives the device the admin queue (gve_adminq_alloc).
func (c *control) startAdmin() {
	for _, letter := range []byte("gopmd\n") {
		c.registers.Write8(regDriverVersion, letter)
	}
	if c.revision == 0 {
		c.registers.Write32(regAdminPage, uint32(c.commands.iova/pageSize))
		return
	}
	c.registers.Write16(regAdminLength, pageSize)
	c.registers.Write32(regAdminHigh, uint32(c.commands.iova>>32))
	c.registers.Write32(regAdminLow, uint32(c.commands.iova))
	c.registers.Write32(regDriverStatus, driverRun)
}

// fields builds the body of a command, in the order of its struct in gve_adminq.h.
type fields []byte

func (f fields) u8(v uint8) fields   { return append(f, v) }
func (f fields) u16(v int) fields    { return be.AppendUint16(f, uint16(v)) }
func (f fields) u32(v int) fields    { return be.AppendUint32(f, uint32(v)) }
func (f fields) u64(v uint64) fields { return be.AppendUint64(f, v) }

// run executes one command. The error wraps [errors.ErrUnsupported] if the device lacks it.
func (c *control) run(what string, opcode int, body fields) error {
	if c.registers.Read32(regAdminCounter) != c.issued {
		return fmt.Errorf("%s: the device has stopped answering commands", what)
	}
	slot := c.commands.bytes[c.issued*commandLen%pageSize:][:commandLen]
	clear(slot)
	copy(slot, append(fields{}.u32(opcode).u32(0), body...))
	c.issued++
	c.registers.Write32(regAdminDoorbell, c.issued)
	if err := c.await(commandTimeout, what, func() bool { return c.registers.Read32(regAdminCounter) == c.issued }); err != nil {
		return err
	}
	switch status := be.Uint32(slot[4:]); status {
	case commandPassed:
		return nil
	case commandUnimplemented:
		return fmt.Errorf("%s: %w by the device", what, errors.ErrUnsupported)
	default:
		return fmt.Errorf("%s: the device refused with status %#x", what, status)
	}
}

// optional passes over a command that older devices lack.
func optional(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

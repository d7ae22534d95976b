package ena

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/pmd/kit"
)

var le = binary.LittleEndian

// Registers, from ena_regs_defs.h. Linux and DPDK read them through DMA, which must
// stay off until the first reset. We read them directly, as iPXE's driver does.
const (
	regCaps                               = 0x08
	regAQBase, regAQCaps, regAQDoorbell   = 0x10, 0x18, 0x2c
	regACQBase, regACQCaps                = 0x20, 0x28
	regAENQCaps, regAENQBase, regAENQHead = 0x34, 0x38, 0x40
	regInterruptMask                      = 0x4c
	regControl, regStatus                 = 0x54, 0x58

	statusReady, statusResetting, statusFatal = 0x01, 0x08, 0x20
)

// A resetReason is what the device is told of a reset: enum ena_regs_reset_reason_types.
type resetReason uint32

const (
	resetNormal, resetKeepAlive, resetAdmin, resetSends resetReason = 0, 1, 2, 3
	resetRxID, resetTxID, resetRxDescriptors            resetReason = 4, 5, 6
	resetGeneric                                        resetReason = 13
)

// Commands, from ena_admin_defs.h.
const (
	opCreateSQ, opCreateCQ                 = 1, 3
	opGetFeature, opSetFeature, opGetStats = 8, 9, 11

	featureAttributes, featureOldQueues, featureHints, featureLLQ = 1, 2, 3, 4
	featureQueues, featureHashFunction, featureOffloads           = 7, 10, 11
	featureTable, featureMTU, featureHashInput                    = 12, 14, 18
	featureEvents, featureLink, featureHost                       = 26, 27, 28

	statsBasic, statsAllowances = 0, 2
)

const (
	pageSize               = 4096
	adminEntry, adminDepth = 64, 32
)

// The pages of an admin's memory.
const (
	pageCommands = iota
	pageReplies
	pageEvents
	pageHost
	pageBuffer
	adminPages
)

var errGone = errors.New("the device has been removed")

// admin is the device's registers, and its rings of commands, replies and events.
type admin struct {
	function       *vfio.Device
	bar            *vfio.BAR
	regs           vfio.Registers
	memory         *kit.Rings
	caps, features uint32
	issued, heard  uint16        // commands and events
	patience       time.Duration // with a command
	// stuck is why there can be no more commands until a reset.
	stuck error
}

// open resets the device, which may still have the rings of a process that was killed, and then allows DMA.
func (a *admin) open(rt *eal.Runtime, function *vfio.Device) (err error) {
	a.function = function
	if a.bar, err = function.BAR(0); err != nil {
		return err
	}
	a.regs = a.bar.Registers(le)
	if a.memory, err = kit.NewRings(rt.Memory(), adminPages, false, pageSize); err != nil {
		return err
	}
	if err := a.reset(resetNormal); err != nil {
		return err
	}
	return function.SetBusMaster(true)
}

// free follows the closing of the function.
func (a *admin) free() error {
	if a.memory == nil {
		return nil
	}
	return a.memory.Free()
}

// reset follows ena_com_dev_reset. After a success the device has forgotten all our memory.
func (a *admin) reset(reason resetReason) error {
	a.stuck = errors.New("the device is being reset")
	status := a.regs.Read32(regStatus)
	if status == math.MaxUint32 {
		return errGone
	} else if status&statusReady == 0 {
		return fmt.Errorf("the device is not ready for a reset: its status is %#x", status)
	}
	a.caps = a.regs.Read32(regCaps)
	timeout := time.Duration(a.caps>>1&0x1f) * 100 * time.Millisecond
	for _, step := range [][2]uint32{{uint32(reason)<<28 | 1, statusResetting}, {0, 0}} {
		a.regs.Write32(regControl, step[0])
		if !kit.Await(timeout, func() bool { return a.regs.Read32(regStatus)&statusResetting == step[1] }) {
			return fmt.Errorf("the device did not reset within %v", timeout)
		}
	}
	return nil
}

// startRings follows ena_com_admin_init. The rings are polled, as uio has no interrupts.
func (a *admin) startRings() {
	a.issued, a.heard, a.stuck, a.features = 0, 0, nil, 1<<featureAttributes|1<<featureHost
	a.patience = cmp.Or(time.Duration(a.caps>>16&0xf)*100*time.Millisecond, 3*time.Second)
	a.regs.Write32(regInterruptMask, 1)
	for page, at := range [][2]int{pageCommands: {regAQBase, regAQCaps}, pageReplies: {regACQBase, regACQCaps}, pageEvents: {regAENQBase, regAENQCaps}} {
		memory, address := a.memory.Area(page, 0)
		clear(memory)
		a.regs.Write32(at[0], uint32(address))
		a.regs.Write32(at[0]+4, uint32(address>>32))
		a.regs.Write32(at[1], adminEntry<<16|adminDepth)
	}
}

// entry returns the one at a position of a ring, and the phase bit that makes it valid.
func (a *admin) entry(page int, position uint16) (entry []byte, phase byte) {
	memory, _ := a.memory.Area(page, 0)
	return memory[position%adminDepth*adminEntry:][:adminEntry], byte(^position / adminDepth & 1)
}

// written returns a copy of an entry that the device has written, or nil. The phase is in the byte at flags.
func (a *admin) written(page int, position uint16, flags int) message {
	entry, phase := a.entry(page, position)
	if barrier.FromDevice(); entry[flags]&1 != phase {
		return nil
	}
	barrier.FromDevice()
	return slices.Clone(entry)
}

// A message is a reply or an event.
type message []byte

func (m message) u16(at int) int    { return int(le.Uint16(m[at:])) }
func (m message) u32(at int) uint32 { return le.Uint32(m[at:]) }
func (m message) u64(at int) uint64 { return le.Uint64(m[at:]) }

// count reads a 32-bit limit, cut to more than anything needs.
func (m message) count(at int) int { return int(min(m.u32(at), 1<<15)) }

// words returns 32-bit words in the device's byte order.
func words(values ...uint32) (data []byte) {
	for _, v := range values {
		data = le.AppendUint32(data, v)
	}
	return data
}

// run sends a command, whose body follows the four common bytes, and returns what follows the
// eight common bytes of its reply. After an error that is all zeros.
func (a *admin) run(opcode, flags byte, body []byte) (message, error) {
	const statusUnsupported = 3
	none := make(message, adminEntry-8)
	if a.stuck != nil {
		return none, a.stuck
	}
	id := a.issued % adminDepth
	entry, phase := a.entry(pageCommands, a.issued)
	clear(entry)
	copy(entry, append([]byte{byte(id), 0, opcode, flags | phase}, body...))
	a.regs.Write32(regAQDoorbell, uint32(a.issued+1))
	var reply message
	kit.Await(a.patience, func() bool {
		reply = a.written(pageReplies, a.issued, 3)
		return reply != nil || a.regs.Read32(regStatus)&statusFatal != 0 // a failed device never answers
	})
	if reply == nil || reply.u16(0)&0xfff != int(id) {
		a.stuck = fmt.Errorf("the device has failed, or did not answer command %d within %v", opcode, a.patience)
		return none, a.stuck
	}
	switch a.issued++; reply[2] {
	case 0:
		return reply[8:], nil
	case statusUnsupported:
		return none, fmt.Errorf("command %d: %w", opcode, errors.ErrUnsupported)
	}
	return none, fmt.Errorf("the device refused command %d with status %d", opcode, reply[2])
}

// feature gets or sets one. buffer, if any, is the command's control buffer, which the device may change.
func (a *admin) feature(opcode, id, version byte, buffer, body []byte) (message, error) {
	const indirect = 4 // Linux and DPDK say so of a plain buffer
	if a.features>>id&1 == 0 {
		return make(message, adminEntry-8), fmt.Errorf("feature %d: %w", id, errors.ErrUnsupported)
	}
	flags, where := byte(0), words(0, 0, 0)
	memory, address := a.memory.Area(pageBuffer, 0)
	if buffer != nil {
		copy(memory, buffer)
		flags, where = indirect, le.AppendUint64(words(uint32(len(buffer))), address)
	}
	reply, err := a.run(opcode, flags, slices.Concat(where, []byte{0, id, version, 0}, body))
	if copy(buffer, memory); err != nil {
		err = fmt.Errorf("feature %d: %w", id, err)
	}
	return reply, err
}

func (a *admin) get(id, version byte) (message, error) {
	return a.feature(opGetFeature, id, version, nil, nil)
}

func (a *admin) set(id byte, buffer, body []byte) error {
	_, err := a.feature(opSetFeature, id, 0, buffer, body)
	return err
}

// statistics returns struct ena_admin_basic_stats or ena_admin_eni_stats.
func (a *admin) statistics(kind uint32) (message, error) {
	return a.run(opGetStats, 0, words(0, 0, 0, kind))
}

// optional forgives a device that lacks a feature.
func optional(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

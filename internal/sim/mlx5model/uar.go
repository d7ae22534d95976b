package mlx5model

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// blueFlameSize is the distance between a page's send doorbells.
const blueFlameSize = 0x100

// uar is a page of doorbells.
//
// A write arrives either through WriteRegister or as a store to mapped memory.
// There the next store replaces it, perhaps unseen, so a doorbell counts for
// every queue on the page, and their doorbell records tell which have work.
type uar struct {
	object
	rings   uint64 // how often a send doorbell was seen
	armWord uint32 // the first half of a write to prm.UARArmCQ
	cqs     []*cq
}

func init() {
	addCommands(map[prm.Opcode]command{prm.OpAllocUAR: {run: (*call).allocUAR}, prm.OpDeallocUAR: destroyer(UAR)})
}

func (c *call) allocUAR() {
	u := new(uar)
	c.add(UAR, u, nil)
	if mapped := c.bus.Doorbells(0); mapped != nil {
		clear(mapped[u.id*prm.UARSize:][:prm.UARSize])
	}
	m := c.Model
	m.uars = append(m.uars, u)
	u.release = func() { m.uars = without(m.uars, u) }
}

func (m *Model) writeUAR(page uint32, offset int, word uint32) {
	u := lookUp[*uar](m, UAR, page)
	switch {
	case u == nil:
		m.complain("a write to UAR %#x, which is not allocated", page)
	case offset == prm.UARArmCQ:
		u.armWord = word
	case offset == prm.UARArmCQ+4:
		if q := lookUp[*cq](m, CQ, word&counterMask); q != nil && q.uar == u {
			m.armCQ(q, u.armWord)
		} else {
			m.complain("UAR %#x has no CQ %#x to arm", page, word)
		}
	case offset == prm.UARArmEQ || offset == prm.UARUpdateEQ:
		m.updateEQ(u, word, offset == prm.UARArmEQ)
	case offset >= prm.UARSendDoorbell && offset%blueFlameSize == 4:
		m.ringSend(u)
	}
}

func (m *Model) ringSend(u *uar) {
	u.rings++
	m.usage.PCIe.write(doorbellSize)
}

// takeDoorbell returns and clears the big-endian word that a driver has stored
// at an offset in its mapping of the BAR. It is 0 if there was no store.
func (m *Model) takeDoorbell(offset int) uint32 {
	mapped := m.bus.Doorbells(0)
	if mapped == nil {
		return 0
	}
	p := &shm.View[uint32](mapped, uint64(offset), 1)[0]
	if atomic.LoadUint32(p) == 0 {
		return 0
	}
	var word [4]byte
	binary.NativeEndian.PutUint32(word[:], atomic.SwapUint32(p, 0))
	return be.Uint32(word[:])
}

func (m *Model) pollUAR(u *uar) (worked bool) {
	page := int(u.id) * prm.UARSize
	for at := prm.UARSendDoorbell; at < prm.UARSize; at += blueFlameSize {
		if m.takeDoorbell(page+at+4) != 0 {
			m.ringSend(u)
		}
	}
	if named := m.takeDoorbell(page + prm.UARArmCQ + 4); named != 0 {
		for _, q := range u.cqs {
			m.armFromRecord(q, q.id == named&counterMask)
		}
		worked = true
	}
	return m.pollEQDoorbells(u) || worked
}

func (m *Model) pollEQDoorbells(u *uar) (worked bool) {
	for _, at := range [...]int{prm.UARUpdateEQ, prm.UARArmEQ} {
		word := m.takeDoorbell(int(u.id)*prm.UARSize + at)
		if word == 0 {
			continue
		}
		for _, q := range m.eqs {
			if q.uar == u && q.id != word>>24 {
				m.loseTrack(q)
			}
		}
		m.updateEQ(u, word, at == prm.UARArmEQ)
		worked = true
	}
	return worked
}

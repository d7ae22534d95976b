package mlx5model

import (
	"encoding/binary"
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// logPageShift is what a bit of the dirty log covers, as in vhost. That firmware
// takes a vhost_log_page of 0 so is unconfirmed.
const logPageShift = 12

// ReadKey fills b from an address under a key, as a virtq in that domain would.
func (m *Model) ReadKey(pd, key uint32, address uint64, b []byte) (err error) {
	m.do(func() { err = m.copyKey(key, address, b, localRead(pd)) })
	return err
}

func (m *Model) readGuest(q *virtq, address uint64, b []byte) error {
	return m.copyKey(q.key, address, b, localRead(q.pd))
}

// writeGuest writes to a buffer, and then marks its pages in the dirty log.
func (m *Model) writeGuest(q *virtq, address uint64, b []byte) error {
	if len(b) == 0 {
		return nil
	}
	if err := m.copyKey(q.key, address, b, localWrite(q.pd)); err != nil || !prm.NetQLogEnable.Get(q.context) {
		return err
	}
	for page := address >> logPageShift; page <= (address+uint64(len(b))-1)>>logPageShift; page++ {
		if err := m.markDirty(q, page); err != nil {
			return fmt.Errorf("dirty log: %w", err)
		}
	}
	return nil
}

func (m *Model) markDirty(q *virtq, page uint64) error {
	if page/8 >= uint64(prm.NetQLogSize.Get(q.context)) {
		return fmt.Errorf("it ends before page %#x", page)
	}
	key, address := prm.NetQLogKey.Get(q.context), prm.NetQLogAddr.Get(q.context)+page/8
	if window := m.keyWindow(key, address, 1, localWrite(q.pd)); window != nil {
		shm.SetBit(window, page%8)
		return nil
	}
	if err := m.copyKey(key, address, q.word[:1], localRead(q.pd)); err != nil {
		return err
	}
	q.word[0] |= 1 << (page % 8)
	return m.copyKey(key, address, q.word[:1], localWrite(q.pd))
}

// loadGuest16 reads a ring's index or flags in one piece, which a copy may not.
func (m *Model) loadGuest16(q *virtq, address uint64) (uint16, error) {
	if word := shm.View[uint16](m.keyWindow(q.key, address, 2, localRead(q.pd)), 0, 1); word != nil {
		return virtio.LE16(barrier.LoadAcquire16(&word[0])), nil
	}
	err := m.readGuest(q, address, q.word[:2])
	return binary.LittleEndian.Uint16(q.word[:]), err
}

func (m *Model) storeGuest16(q *virtq, address uint64, v uint16) error {
	if word := shm.View[uint16](m.keyWindow(q.key, address, 2, localWrite(q.pd)), 0, 1); word != nil {
		barrier.StoreRelease16(&word[0], virtio.LE16(v))
		return nil
	}
	return m.copyKey(q.key, address, binary.LittleEndian.AppendUint16(q.word[:0], v), localWrite(q.pd))
}

// keyWindow returns the memory itself at an address under a key that has a list.
// If it returns nil, copyKey gives the verdict.
func (m *Model) keyWindow(key uint32, address, n uint64, a access) []byte {
	for range maxIndirection {
		k, offset, err := m.checkKey(key, address, n, a)
		if err != nil {
			return nil
		}
		entry, within, size := k.entryAt(offset)
		if entry == nil || n > size-within {
			return nil
		}
		if k.mode() == prm.AccessModeMTT {
			return m.bus.Window(be.Uint64(entry)&^(prm.MTTRead|prm.MTTWrite)+within, int(n), a.direction)
		}
		inner := prm.View[prm.DataSeg](entry)
		key, address = inner.Key.Get(), inner.Addr.Get()+within
	}
	return nil
}

package mlx5model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// The keys that firmware provides. Both read as zeros and swallow writes.
const nullKey, dumpFillKey = 0x200, 0x700

const (
	maxIndirection = 4
	octword        = 16
	maxOctwords    = 1 << 24
)

// mkey is a memory key. Its context is the truth, since a UMR changes that.
type mkey struct {
	object
	// translations is the list of page addresses or prm.DataSeg, as far as written.
	translations []byte
	// umem, unless nil, replaces the list.
	umem *pages
	// bsf is what the last UMR gave after the list.
	bsf []byte
}

func (k *mkey) mode() uint32 {
	return prm.MkcAccessModeHigh.Get(k.context)<<2 | prm.MkcAccessMode.Get(k.context)
}

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpCreateMkey:           {run: (*call).createMkey, in: prm.CreateMkeyIn.Size},
		prm.OpQueryMkey:            querier(Mkey, prm.CreateMkeyContext),
		prm.OpDestroyMkey:          destroyer(Mkey),
		prm.OpQuerySpecialContexts: {run: (*call).querySpecialContexts},
	})
}

func (c *call) querySpecialContexts() {
	prm.SpecialDumpFillMkey.Set(c.out, dumpFillKey)
	prm.SpecialReservedKey.Set(c.out, prm.InvalidKey)
	prm.SpecialNullMkey.Set(c.out, nullKey)
}

func (c *call) createMkey() {
	mkc := prm.CreateMkeyContext.In(c.in)
	k := &mkey{object: object{context: mkc}}
	if err := c.checkOrdering(mkc); err != nil {
		refuse(prm.StatusBadParameter, "%v", err)
	}
	free := prm.MkcFree.Get(mkc)
	if pd := prm.MkcPD.Get(mkc); !free || pd != 0 { // a UMR can give a free key its domain
		use[*object](c, PD, pd)
	}
	require(prm.MkcLength64.Get(mkc) || prm.MkcStartAddr.Get(mkc) <= -prm.MkcLen.Get(mkc) || prm.MkcLen.Get(mkc) == 0, "the key wraps around")
	require(prm.MkcCryptoEnable.Get(mkc) == 0 || prm.CapCrypto.Get(c.caps.general()), "crypto is not offered")
	require(k.mode() == prm.AccessModeMTT && prm.CreateMkeyUmemValid.Get(c.in) || prm.MkcTranslationsOctwordSize.Get(mkc) <= maxOctwords,
		"translations_octword_size is too large")
	switch mode := k.mode(); {
	case mode == prm.AccessModePA:
		require(prm.InUID.Get(c.in) == 0 || !prm.CreateMkeyUmemValid.Get(c.in), "a user cannot have a key of bus addresses")
	case mode == prm.AccessModeMTT && prm.CreateMkeyUmemValid.Get(c.in):
		p := c.umemPages(prm.CreateMkeyUmemID.Get(c.in), prm.CreateMkeyUmemOffset.Get(c.in), prm.MkcLen.Get(mkc))
		require(!p.readOnly || !prm.MkcLocalWrite.Get(mkc), "the key is writable, and its umem is not")
		k.umem = &p
	default:
		require(mode <= prm.AccessModeKSM, "unknown access mode %d", mode)
		c.takeTranslations(k, free)
	}
	c.add(Mkey, k, mkc)
}

func (c *call) takeTranslations(k *mkey, free bool) {
	mkc := k.context
	room, given := prm.MkcTranslationsOctwordSize.Get(mkc), prm.CreateMkeyOctwords.Get(c.in)
	require(given <= room, "%d octwords of translations do not fit in %d", given, room)
	k.translations = slices.Clone(list(prm.CreateMkeyList.In(c.in), uint64(given), octword))
	if k.mode() != prm.AccessModeMTT {
		require(room%4 == 0, "an indirect key's list of %d is not a multiple of 4", room)
		require(room <= 1<<prm.CapLogMaxKLMListSize.Get(c.caps.general()), "an indirect key's list of %d is too long", room)
	}
	if free {
		return
	}
	shift := prm.MkcLogPageSize.Get(mkc)
	require(k.mode() == prm.AccessModeKLM || shift >= prm.PageShift, "log_page_size %d is less than a page", shift)
	if !prm.MkcUMREnable.Get(mkc) {
		require(k.mapped() >= prm.MkcLen.Get(mkc), "the list maps %d of the key's %d bytes", k.mapped(), prm.MkcLen.Get(mkc))
	}
}

// mapped returns how many bytes the list covers.
func (k *mkey) mapped() (n uint64) {
	shift := prm.MkcLogPageSize.Get(k.context)
	switch k.mode() {
	case prm.AccessModeMTT:
		n = uint64(len(k.translations)/8) << shift
		return n - min(n, prm.MkcStartAddr.Get(k.context)&(1<<shift-1))
	case prm.AccessModeKSM:
		return uint64(len(k.translations)/octword) << shift
	}
	for entry := range slices.Chunk(k.translations, octword) {
		n += uint64(prm.View[prm.DataSeg](entry).ByteCount.Get())
	}
	return n
}

func (m *Model) checkOrdering(mkc []byte) error {
	caps, afterWrite := m.caps.general(), prm.MkcOrderReadAfterWrite.Get(mkc)
	switch write := prm.MkcRelaxedOrderingWrite.Get(mkc); {
	case afterWrite > prm.ReadAfterWriteRelaxed:
		return fmt.Errorf("order_read_after_write %d is reserved", afterWrite)
	case afterWrite != prm.ReadAfterWriteStrong && !prm.CapMkcOrderReadAfterWrite.Get(caps):
		return errors.New("relaxed read-after-write is not offered")
	case write && !prm.CapRelaxedOrderingWrite.Get(caps):
		return errors.New("relaxed writes are not offered")
	case !write && prm.CapMkcOrderWriteAfterWriteROOnly.Get(caps):
		return errors.New("the key is strongly ordered, and firmware is relaxed-only")
	case prm.MkcRelaxedOrderingRead.Get(mkc) && !prm.CapRelaxedOrderingRead.Get(caps) && !prm.CapPCIRelaxedOrderedRead.Get(caps):
		return errors.New("relaxed reads are not offered")
	}
	return nil
}

// access is who uses a key, and for what.
type access struct {
	pd        uint32
	direction sim.Access
	remote    bool
	depth     int // of indirection so far
}

func localRead(pd uint32) access  { return access{pd: pd, direction: sim.Read} }
func localWrite(pd uint32) access { return access{pd: pd, direction: sim.Write} }

func (a access) allowedBy(mkc []byte) bool {
	switch {
	case a.remote && a.direction == sim.Write:
		return prm.MkcRemoteWrite.Get(mkc)
	case a.remote:
		return prm.MkcRemoteRead.Get(mkc)
	case a.direction == sim.Write:
		return prm.MkcLocalWrite.Get(mkc)
	}
	return prm.MkcLocalRead.Get(mkc)
}

// checkKey returns a key that allows an access of n bytes, and the offset in it.
func (m *Model) checkKey(key uint32, address, n uint64, a access) (k *mkey, offset uint64, err error) {
	k = lookUp[*mkey](m, Mkey, key>>8)
	if k == nil || prm.MkcVariant.Get(k.context) != key&0xff || prm.MkcFree.Get(k.context) {
		return nil, 0, fmt.Errorf("key %#x does not exist, or is free", key)
	}
	start, length := prm.MkcStartAddr.Get(k.context), prm.MkcLen.Get(k.context)
	switch offset = address - start; {
	case prm.MkcPD.Get(k.context) != a.pd:
		return nil, 0, fmt.Errorf("key %#x is not in PD %#x", key, a.pd)
	case !a.allowedBy(k.context):
		return nil, 0, fmt.Errorf("key %#x does not allow the access", key)
	case !prm.MkcLength64.Get(k.context) && (offset > length || n > length-offset):
		return nil, 0, fmt.Errorf("%d bytes at %#x lie outside key %#x, which has %d at %#x", n, address, key, length, start)
	}
	return k, offset, nil
}

// copyKey moves b to or from an address under a key.
func (m *Model) copyKey(key uint32, address uint64, b []byte, a access) error {
	if key == nullKey || key == dumpFillKey {
		if a.direction == sim.Read {
			clear(b)
		}
		return nil
	}
	k, offset, err := m.checkKey(key, address, uint64(len(b)), a)
	switch {
	case err != nil:
		return err
	case k.mode() == prm.AccessModePA:
		return m.dma(address, b, a.direction)
	case k.umem != nil:
		return m.copyPages(k.umem, offset, b, a.direction)
	case a.depth == maxIndirection:
		return fmt.Errorf("key %#x is nested too deeply", key)
	}
	a.depth, a.remote = a.depth+1, false
	for len(b) > 0 {
		entry, within, size := k.entryAt(offset)
		if entry == nil {
			return fmt.Errorf("the list of key %#x ends before offset %#x", key, offset)
		}
		n := min(uint64(len(b)), size-within)
		if k.mode() == prm.AccessModeMTT {
			err = m.dma(be.Uint64(entry)&^(prm.MTTRead|prm.MTTWrite)+within, b[:n], a.direction)
		} else {
			inner := prm.View[prm.DataSeg](entry)
			err = m.copyKey(inner.Key.Get(), inner.Addr.Get()+within, b[:n], a)
		}
		if err != nil {
			return err
		}
		offset, b = offset+n, b[n:]
	}
	return nil
}

// entryAt returns the entry that maps an offset, the offset in that, and its size.
func (k *mkey) entryAt(offset uint64) (entry []byte, within, size uint64) {
	if k.mode() == prm.AccessModeKLM {
		for entry = k.translations; len(entry) > 0; entry, offset = entry[octword:], offset-size {
			if size = uint64(prm.View[prm.DataSeg](entry).ByteCount.Get()); offset < size {
				return entry, offset, size
			}
		}
		return nil, 0, 0
	}
	size, width := uint64(1)<<prm.MkcLogPageSize.Get(k.context), uint64(octword)
	if k.mode() == prm.AccessModeMTT {
		offset, width = offset+prm.MkcStartAddr.Get(k.context)%size, 8
	}
	if offset/size >= uint64(len(k.translations))/width {
		return nil, 0, 0
	}
	return k.translations[offset/size*width:], offset % size, size
}

package mlx5

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Key is a memory key. Its memory must stay mapped until it is closed.
type Key struct {
	// Value is the lkey, and the rkey too.
	Value uint32
	// Addr is the address of its first byte in work requests.
	Addr, Len uint64
	parts     Closers
}

// Close destroys the key and whatever was made for it. After a failure it may be
// called again; after a success that does nothing.
func (k *Key) Close() error {
	for last := len(k.parts) - 1; last >= 0; last-- {
		if err := k.parts[last].Close(); err != nil {
			return err
		}
		k.parts = k.parts[:last]
	}
	return nil
}

// AddressOf returns the virtual address of memory outside the Go heap.
func AddressOf(memory []byte) uint64 { return uint64(shm.Addr(memory)) }

var errNoMemory = errors.New("there is no memory to register")

// Register makes an ordinary key for memory outside the Go heap, at its virtual
// address.
func (d *Device) Register(memory []byte, access Access, use KeyUse) (*Key, error) {
	return d.RegisterAt(memory, AddressOf(memory), access, use)
}

// RegisterAt is Register for memory that goes by another address, such as a
// guest's. The two must have the same offset in a page.
func (d *Device) RegisterAt(memory []byte, addr uint64, access Access, use KeyUse) (*Key, error) {
	switch {
	case len(memory) == 0:
		return nil, errNoMemory
	case (addr^AddressOf(memory))%uint64(d.tuning.PageSize) != 0 || addr+uint64(len(memory)-1) < addr:
		return nil, fmt.Errorf("%d bytes at %p cannot have address %#x: keep their offset in a page, and do not wrap around", len(memory), memory, addr)
	}
	if access.writes() {
		access |= LocalWrite // as verbs demand
	}
	mr, err := d.backend.registerMR(d.pd, memory, addr, access, use)
	if err != nil {
		return nil, fmt.Errorf("registering %d bytes: %w", len(memory), err)
	}
	return &Key{mr.Number(), addr, uint64(len(memory)), Closers{mr}}, nil
}

// RegisterUmem pins memory outside the Go heap, for objects to name by number.
func (d *Device) RegisterUmem(memory []byte, access Access) (Resource, error) {
	if len(memory) == 0 {
		return nil, errNoMemory
	}
	umem, err := d.backend.registerUmem(memory, access)
	if err != nil {
		return nil, fmt.Errorf("registering a umem of %d bytes: %w", len(memory), err)
	}
	return umem, nil
}

// keyCommand is what all kinds of key have in common.
type keyCommand struct {
	pd, mode, logPageSize uint32
	addr, length          uint64
	octwords              int // the room for its list
	listed                int // octwords in the command
	access                Access
	use                   KeyUse
}

// encodeKey starts every CREATE_MKEY, and returns it and the key's context in it.
func (f *function) encodeKey(c keyCommand) (in, mkc []byte) {
	in = prm.CreateMkeyIn.Command(prm.OpCreateMkey, c.listed*prm.SegmentSize)
	prm.CreateMkeyOctwords.Set(in, uint32(c.listed))
	mkc = prm.CreateMkeyContext.In(in)
	prm.MkcAccessMode.Set(mkc, c.mode)
	prm.MkcLocalRead.Set(mkc, true)
	prm.MkcLocalWrite.Set(mkc, c.access.writes())
	prm.MkcRemoteWrite.Set(mkc, c.access&RemoteWrite != 0)
	prm.MkcRemoteRead.Set(mkc, c.access&RemoteRead != 0)
	prm.MkcAtomic.Set(mkc, c.access&RemoteAtomic != 0)
	prm.MkcQPN.Set(mkc, prm.NoQPN)
	prm.MkcVariant.Set(mkc, f.variant.Add(1)) // so that a stale key rarely matches a reused index
	prm.MkcPD.Set(mkc, c.pd)
	prm.MkcStartAddr.Set(mkc, c.addr)
	prm.MkcLen.Set(mkc, c.length)
	prm.MkcTranslationsOctwordSize.Set(mkc, uint32(c.octwords))
	prm.MkcLogPageSize.Set(mkc, c.logPageSize)
	SetOrdering(mkc, f.caps.Ordering, f.tuning.CPU, c.use)
	return in, mkc
}

func createKey(b backend, in []byte) (*Key, error) {
	object, err := b.create(in, prm.Out.New())
	if err != nil {
		return nil, err
	}
	mkc := prm.CreateMkeyContext.In(in)
	value := object.Number()<<8 | prm.MkcVariant.Get(mkc)
	return &Key{value, prm.MkcStartAddr.Get(mkc), prm.MkcLen.Get(mkc), Closers{object}}, nil
}

// keyOver makes a key that owns what it is built on, or else closes that.
func keyOver(base Closers, key *Key, err error) (*Key, error) {
	if err != nil {
		return nil, errors.Join(err, base.Close())
	}
	key.parts = append(base, key.parts...)
	return key, nil
}

// NewDirectKey makes a key over a umem of its own, at the memory's virtual address.
func (d *Device) NewDirectKey(memory []byte, access Access, use KeyUse) (*Key, error) {
	umem, err := d.RegisterUmem(memory, access)
	if err != nil {
		return nil, err
	}
	addr, length, shift := AddressOf(memory), uint64(len(memory)), log2(d.tuning.PageSize)
	octwords := (pagesSpanned(addr, length, shift) + 1) / 2
	in, _ := d.encodeKey(keyCommand{
		pd: d.PD(), mode: prm.AccessModeMTT, logPageSize: shift, addr: addr, length: length,
		octwords: octwords, access: access, use: use,
	})
	prm.CreateMkeyOctwords.Set(in, uint32(octwords))
	prm.CreateMkeyPageAccess.Set(in, true)
	prm.CreateMkeyUmemValid.Set(in, true)
	prm.CreateMkeyUmemID.Set(in, umem.Number())
	key, err := createKey(d.backend, in)
	return keyOver(Closers{umem}, key, err)
}

// NewWrappedKey registers memory and puts an indirect key of one entry over it,
// at its virtual address. It is what DPDK gives to firmware's own objects, such
// as a virtio queue's dirty log. Both keys are Strict, and the memory is
// MaxEntryLen at most.
func (d *Device) NewWrappedKey(memory []byte, access Access) (*Key, error) {
	mr, err := d.Register(memory, access, Strict)
	if err != nil {
		return nil, err
	}
	key, err := d.NewIndirectKey(IndirectKey{Addr: mr.Addr, Entries: []Entry{{mr.Value, mr.Addr, mr.Len}}, Access: access})
	return keyOver(Closers{mr}, key, err)
}

// Entry is a piece of an indirect key: Len bytes from Addr on, under another Key.
type Entry struct {
	Key       uint32
	Addr, Len uint64
}

// Limits of an indirect key.
const (
	MaxEntryLen = 1 << 31
	// MaxEntries is what the kernel's 65535 bytes for a command leave room for.
	MaxEntries = 4076
)

// IndirectKey describes a key that joins pieces of others. It is Strict.
type IndirectKey struct {
	// Addr is the address of its first byte.
	Addr    uint64
	Entries []Entry
	// EntrySize, unless 0, makes it a KSM key, which the adapter indexes in place of
	// searching it. It is a power of two from 4096 up, and every entry's Len.
	EntrySize uint64
	// Capacity, unless 0, lets a UMR give it up to so many entries. It may then
	// start with none.
	Capacity int
	// Crypto lets a UMR give it a BSF.
	Crypto bool
	Access Access
}

// NewIndirectKey makes a KLM or KSM key. Close it before the keys of its entries.
func (d *Device) NewIndirectKey(config IndirectKey) (*Key, error) {
	room := max(len(config.Entries), config.Capacity)
	if limit := min(MaxEntries, d.caps.General.MaxKeyEntries); room == 0 || uint64(room) > limit {
		return nil, fmt.Errorf("an indirect key has from 1 to %d entries, not %d", limit, room)
	}
	c := keyCommand{
		pd: d.PD(), mode: prm.AccessModeKLM, addr: config.Addr, access: config.Access, use: Strict,
		octwords: roundUp(room, 4), listed: roundUp(room, 4),
	}
	if size := config.EntrySize; size != 0 {
		if !d.caps.General.KSM {
			return nil, fmt.Errorf("a KSM key: %w by this firmware; leave EntrySize 0", errors.ErrUnsupported)
		}
		if size < 4096 || size&(size-1) != 0 || size > MaxEntryLen {
			return nil, fmt.Errorf("the entries of a KSM key are a power of two from 4 KiB to 2 GiB, not %d bytes", size)
		}
		c.mode, c.logPageSize = prm.AccessModeKSM, uint32(bits.TrailingZeros64(size))
	}
	for i, e := range config.Entries {
		if e.Len == 0 || e.Len > MaxEntryLen || config.EntrySize != 0 && e.Len != config.EntrySize {
			return nil, fmt.Errorf("entry %d of an indirect key has %d bytes: give from 1 byte to 2 GiB, and in a KSM key the entry size", i, e.Len)
		}
		c.length += e.Len
	}
	in, mkc := d.encodeKey(c)
	for i, e := range config.Entries {
		prm.Array[prm.DataSeg](prm.CreateMkeyList.In(in))[i].Set(uint32(e.Len), e.Key, e.Addr)
	}
	prm.MkcUMREnable.Set(mkc, config.Capacity > 0)
	if config.Crypto {
		prm.MkcCryptoEnable.Set(mkc, 1)
		prm.MkcBSFEnable.Set(mkc, true)
		prm.MkcBSFOctwordSize.Set(mkc, prm.BlockSize/prm.SegmentSize)
	}
	return createKey(d.backend, in)
}

// NullKey returns a key for the gaps of an indirect key: it has every address,
// and drops what is written.
func (d *Device) NullKey() (uint32, error) {
	if holder, ok := d.backend.(nullKeyHolder); ok {
		return holder.nullKey()
	}
	general, out := d.caps.Page(prm.CapTypeGeneral), prm.SpecialContextsOut.New()
	if err := d.Exec(prm.In.Command(prm.OpQuerySpecialContexts, 0), out); err != nil {
		return 0, err
	}
	switch {
	case prm.CapNullMkey.Get(general):
		return prm.SpecialNullMkey.Get(out), nil
	case prm.CapDumpFillMkey.Get(general):
		return prm.SpecialDumpFillMkey.Get(out), nil
	}
	return 0, fmt.Errorf("a null key: %w by this firmware", errors.ErrUnsupported)
}

func pagesSpanned(addr, length uint64, shift uint32) int {
	return int((addr+length-1)>>shift - addr>>shift + 1)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// log2 rounds up.
func log2(n int) uint32 { return uint32(bits.Len(uint(n - 1))) }

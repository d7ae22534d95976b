package mlx5vdpa

import (
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

// minKSMEntry is the smallest entry of a KSM key.
const minKSMEntry = 4096

// guestMemory is a key for each region, and one over them all in which an
// address is the guest's.
type guestMemory struct {
	key   uint32
	parts mlx5.Closers
}

// span is a region, or the gap before one.
type span struct {
	addr, length uint64
	gap          bool
	key          uint32
}

func (d *device) SetMemory(regions []vdpa.Region) (err error) {
	if err := d.memory.parts.Close(); err != nil || len(regions) == 0 {
		return err
	}
	var spans []span
	for _, r := range regions {
		spans = appendRegion(spans, r.GuestAddr, uint64(len(r.Bytes)))
	}
	caps := d.adapter.Caps().General
	entrySize, err := chooseEntrySize(spans, caps.KSM, min(mlx5.MaxEntries, caps.MaxKeyEntries))
	if err != nil {
		return err
	}
	defer d.memory.parts.CloseIfFailed(&err)
	for i, s := range spans {
		if s.gap {
			spans[i].key = d.nullKey
			continue
		}
		key, err := d.adapter.RegisterAt(regions[0].Bytes, s.addr, mlx5.LocalWrite, mlx5.Strict) // a used index must not pass its data
		if err != nil {
			return err
		}
		d.memory.parts.Push(key)
		spans[i].key, regions = key.Value, regions[1:]
	}
	key, err := d.adapter.NewIndirectKey(mlx5.IndirectKey{Addr: spans[0].addr, Entries: cut(spans, entrySize), EntrySize: entrySize, Access: mlx5.LocalWrite})
	if err != nil {
		return err
	}
	d.memory.parts.Push(key)
	d.memory.key = key.Value
	return nil
}

// appendRegion adds a region, after the gap that parts it from the last.
func appendRegion(spans []span, addr, length uint64) []span {
	if n := len(spans); n > 0 {
		if end := spans[n-1].addr + spans[n-1].length; end < addr {
			spans = append(spans, span{addr: end, length: addr - end, gap: true})
		}
	}
	return append(spans, span{addr: addr, length: length})
}

// chooseEntrySize returns the entry size of a KSM key, which the adapter looks up
// faster, or 0 if only a KLM key fits in limit entries.
func chooseEntrySize(spans []span, ksm bool, limit uint64) (uint64, error) {
	edges := uint64(mlx5.MaxEntryLen)
	for _, s := range spans {
		edges |= s.addr | s.length
	}
	if size := edges & -edges; ksm && size >= minKSMEntry && countEntries(spans, size) <= limit {
		return size, nil
	}
	if n := countEntries(spans, mlx5.MaxEntryLen); n > limit {
		return 0, fmt.Errorf("its regions and the gaps between them need %d entries of up to 2 GiB, and a key has %d: place the regions closer together", n, limit)
	}
	return 0, nil
}

func countEntries(spans []span, size uint64) (n uint64) {
	for _, s := range spans {
		n += (s.length-1)/size + 1
	}
	return n
}

// cut returns the entries for a result of chooseEntrySize.
func cut(spans []span, size uint64) (entries []mlx5.Entry) {
	if size == 0 {
		size = mlx5.MaxEntryLen
	}
	for _, s := range spans {
		for offset := uint64(0); offset < s.length; offset += size {
			entry := mlx5.Entry{Key: s.key, Len: min(size, s.length-offset)}
			if !s.gap {
				entry.Addr = s.addr + offset
			}
			entries = append(entries, entry)
		}
	}
	return entries
}

func (d *device) SetLog(log []byte) (err error) {
	if d.log != nil {
		err, d.log = d.log.Close(), nil
	}
	if err == nil && log != nil {
		d.log, err = d.adapter.NewWrappedKey(log, mlx5.LocalWrite)
	}
	return err
}

package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Flags and mask bits that only Linux's device.h has.
const (
	umrFailIfFree = 2 << 5

	umrMaskPageSize     = 1 << 1
	umrMaskPD           = 1 << 7
	umrMaskLocalRead    = 1 << 17
	umrMaskRelaxedWrite = 1 << 25
	umrMaskRelaxedRead  = 1 << 47
)

// umrFields are the narrow fields that a UMR's mask selects.
var umrFields = []struct {
	bit   uint64
	field prm.Field
}{
	{prm.UMRMaskLen, prm.MkcLength64.Field()},
	{umrMaskPageSize, prm.MkcLogPageSize},
	{umrMaskPD, prm.MkcPD},
	{prm.UMRMaskBSFEnable, prm.MkcBSFEnable.Field()},
	{prm.UMRMaskKey, prm.MkcVariant},
	{prm.UMRMaskQPN, prm.MkcQPN},
	{umrMaskLocalRead, prm.MkcLocalRead.Field()},
	{prm.UMRMaskLocalWrite, prm.MkcLocalWrite.Field()},
	{prm.UMRMaskRemoteRead, prm.MkcRemoteRead.Field()},
	{prm.UMRMaskRemoteWrite, prm.MkcRemoteWrite.Field()},
	{prm.UMRMaskAtomic, prm.MkcAtomic.Field()},
	{umrMaskRelaxedWrite, prm.MkcRelaxedOrderingWrite.Field()},
	{prm.UMRMaskFree, prm.MkcFree.Field()},
	{umrMaskRelaxedRead, prm.MkcRelaxedOrderingRead.Field()},
}

func init() {
	addRequest(QP, prm.WQEUMR, anyOpmod, (*Model).umr)
}

// umr changes a key. After the control segment come a prm.UMRSeg, a prm.Mkc, and
// the list and BSF, or a pointer to them.
func (m *Model) umr(r *request) error {
	const mkcAt, listAt = 48, 112
	if len(r.body) < listAt {
		return fail(prm.SyndromeLocalOperation, "the UMR is too short")
	}
	seg, key := prm.View[prm.UMRSeg](r.body), r.ctrl.Immediate.Get()
	k := lookUp[*mkey](m, Mkey, key>>8)
	if k == nil || !prm.MkcUMREnable.Get(k.context) {
		return fail(prm.SyndromeBind, "key %#x does not exist, or lacks umr_en", key)
	}
	if free := prm.MkcFree.Get(k.context); free && seg.Flags&umrFailIfFree != 0 || !free && seg.Flags&prm.UMRCheckFree != 0 {
		return fail(prm.SyndromeBind, "key %#x fails the check of its free bit", key)
	}
	var mkc [listAt - mkcAt]byte
	copy(mkc[:], k.context)
	applyMask(mkc[:], r.body[mkcAt:], seg.Mask.Get())
	if err := m.checkOrdering(mkc[:]); err != nil {
		return fail(prm.SyndromeBind, "key %#x: %v", key, err)
	}
	if err := m.loadTranslations(r, k, seg, r.body[listAt:]); err != nil {
		return err
	}
	copy(k.context, mkc[:])
	return nil
}

func applyMask(mkc, given []byte, mask uint64) {
	for _, f := range umrFields {
		if mask&f.bit != 0 {
			f.field.Set(mkc, f.field.Get(given))
		}
	}
	if mask&prm.UMRMaskLen != 0 {
		prm.MkcLen.Set(mkc, prm.MkcLen.Get(given))
	}
	if mask&prm.UMRMaskStartAddr != 0 {
		prm.MkcStartAddr.Set(mkc, prm.MkcStartAddr.Get(given))
	}
}

func (m *Model) loadTranslations(r *request, k *mkey, seg *prm.UMRSeg, data []byte) error {
	const highOffsetAt = 16 // in the segment: Linux's xlt_offset_47_16
	size, bsfSize, offset := int(seg.KLMOctowords.Get())*octword, int(seg.BSFOctowords.Get())*octword, uint64(0)
	if seg.Flags&prm.UMRTranslationOffset != 0 {
		offset, bsfSize = uint64(be.Uint32(r.body[highOffsetAt:]))<<16*octword+uint64(bsfSize), 0
	}
	// A list is padded to a block, which the key need not have room for.
	room := alignUp(int(prm.MkcTranslationsOctwordSize.Get(k.context))*octword, prm.BlockSize)
	switch {
	case size+bsfSize == 0:
		return nil
	case offset+uint64(size) > uint64(room) || k.umem != nil:
		return fail(prm.SyndromeBind, "the list does not fit in mkey %#x", k.id)
	case uint32(bsfSize/octword) > prm.MkcBSFOctwordSize.Get(k.context):
		return fail(prm.SyndromeBind, "the BSF does not fit in mkey %#x", k.id)
	}
	bsfAt := size
	if bsfSize > 0 {
		bsfAt = alignUp(size, prm.BlockSize)
	}
	if seg.Flags&prm.UMRInline == 0 {
		if len(data) < prm.SegmentSize {
			return fail(prm.SyndromeLocalOperation, "the UMR has neither a list nor a pointer to one")
		}
		// The pointer's byte count means nothing: DPDK gives 0 or the number of entries.
		pointer := prm.View[prm.DataSeg](data)
		m.scratch.frame = slices.Grow(m.scratch.frame[:0], bsfAt+bsfSize)
		data = m.scratch.frame[:bsfAt+bsfSize]
		if err := m.copyKey(pointer.Key.Get(), pointer.Addr.Get(), data, localRead(r.queue.pd)); err != nil {
			return err
		}
	}
	if len(data) < bsfAt+bsfSize {
		return fail(prm.SyndromeLocalOperation, "the UMR has %d bytes of its %d of list and BSF", len(data), bsfAt+bsfSize)
	}
	if have, end := len(k.translations), int(offset)+size; end > have {
		k.translations = slices.Grow(k.translations, end-have)[:end]
	}
	copy(k.translations[offset:], data[:size])
	if bsfSize > 0 {
		k.bsf = append(k.bsf[:0], data[bsfAt:][:bsfSize]...)
	}
	return nil
}

package mlx5crypto

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	bsfSize     = 64
	writeHeader = 2 // segments of an RDMA write before its data: control and remote address
)

func xtsCapability(caps *mlx5.Capabilities, segments int) *cryptodev.Capability {
	units := prm.DataUnits()
	slices.Sort(units[:])
	c := &cryptodev.Capability{Algorithm: cryptodev.AESXTS, KeySizes: []int{32, 64}, DataUnits: units[:],
		MaxLength: maxLength, MaxSegments: min(segments, umrEntries(caps, bsfSize))}
	if !caps.Crypto.XTS || c.MaxSegments < 1 {
		return nil
	}
	if caps.Crypto.WrappedKeys {
		c.KeySizes, c.WrappedKeySizes = nil, []int{40, 48, 72, 80}
	}
	return c
}

// xts does a job in two requests. A UMR lays the slot's key over the output and
// gives it a BSF; then the queue pair writes the input to that key, through itself.
type xts struct {
	*lane
	send *mlx5.SendRing
	// multiUnit firmware takes many units in a job, and its tweak big-endian.
	// Other firmware takes one, little-endian.
	multiUnit bool
	bsf       [bsfSize]byte
}

func (d *device) newXTSLane(uar *mlx5.UAR, depth int) (*lane, error) {
	segments := d.xts.MaxSegments
	blocks := mlx5.Blocks(mlx5.UMRSegments(segments, bsfSize)) + mlx5.Blocks(writeHeader+segments)
	l, err := d.newLane(uar, depth, blocks, mlx5.IndirectKey{Capacity: segments, Crypto: true, Access: mlx5.RemoteWrite | mlx5.RemoteRead})
	if err != nil {
		return nil, err
	}
	qp, err := l.addQP(blocks, mlx5.QPConfig{UAR: uar})
	if err != nil {
		return nil, err
	}
	x := &xts{lane: l, send: &qp.Send, multiUnit: prm.CapAESXTSMultiBlockBETweak.Get(d.hca.Caps().Page(prm.CapTypeGeneral))}
	prm.View[prm.CryptoBSF](x.bsf[:]).KeyTag.Set(d.keyTag)
	l.codec = x
	return l, nil
}

func (x *xts) post(op *cryptodev.Op, at, slot int) (int, cryptodev.Status) {
	s := sessionOf(op)
	unit, length := cmp.Or(s.dataUnit, op.Length), op.Length
	if !x.multiUnit && length != unit {
		// A bad buffer must be found before the first unit has changed anything.
		if at == 0 {
			if _, _, ok := x.lists(op, 0, length); !ok {
				return 0, cryptodev.BadBuffer
			}
		}
		length = unit
	}
	src, dst, ok := x.lists(op, at, length)
	if !ok {
		return 0, cryptodev.BadBuffer
	}

	bsf := prm.View[prm.CryptoBSF](x.bsf[:])
	bsf.Kind.Set(prm.BSFEncrypt)
	if s.decrypt {
		bsf.Kind.Set(prm.BSFDecrypt)
	}
	bsf.RawDataSize.Set(uint32(length))
	bsf.DataUnit.Set(prm.DataUnitCode(unit) << 24)
	bsf.DEK.Set(s.dek)
	low, high := binary.LittleEndian.Uint64(op.IV[:]), binary.LittleEndian.Uint64(op.IV[8:])
	if x.multiUnit {
		low, high = bits.ReverseBytes64(high), bits.ReverseBytes64(low)
	} else if at > 0 {
		var carry uint64
		low, carry = bits.Add64(low, uint64(at/unit), 0)
		high += carry
	}
	binary.LittleEndian.PutUint64(bsf.Tweak[:], low)
	binary.LittleEndian.PutUint64(bsf.Tweak[8:], high)
	key := x.keys[slot]
	x.send.PostUMR(key, dst, x.bsf[:], prm.CtrlFirstErrorOnly)

	remote := prm.View[prm.RemoteSeg](x.send.Segment(1))
	*remote = prm.RemoteSeg{}
	remote.Key.Set(key)
	for i, e := range src {
		x.send.Data(writeHeader+i).Set(uint32(e.Len), e.Key, e.Addr)
	}
	x.send.Post(prm.WQERDMAWrite, 0, writeHeader+len(src), prm.CtrlSmallFence|prm.CtrlFirstErrorOnly, 0)
	return at + length, cryptodev.Pending
}

// lists returns the pieces of a part of op's range, valid until the next call.
func (x *xts) lists(op *cryptodev.Op, at, length int) (src, dst []mlx5.Entry, ok bool) {
	x.list = x.list[:0]
	ok = x.gather(op.Src, op.Offset+at, length)
	if src = x.list; op.Dst.IsZero() {
		return src, src, ok
	}
	ok = ok && x.gather(op.Dst, op.Offset+at, length)
	return src, x.list[len(src):], ok
}

func (x *xts) ring() { x.send.Ring() }

func (*xts) finish(_ *cryptodev.Op, _ int, failed bool) cryptodev.Status {
	if failed {
		return cryptodev.DeviceError
	}
	return cryptodev.OK
}

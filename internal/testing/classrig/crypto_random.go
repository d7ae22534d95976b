package classrig

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
)

// Oracle encrypts by other means than the device. For AES-XTS text is one data
// unit, and for AES-GCM the result ends with a tag of 16 bytes.
type Oracle func(a cryptodev.Algorithm, key, iv, aad, text []byte) []byte

// dice are seeded, so that a failure repeats.
type dice struct{ *rand.Rand }

func (d dice) bytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(d.Uint32())
	}
	return b
}

func (d dice) among(choices []int) int { return choices[d.IntN(len(choices))] }

// cuts may coincide, which makes empty segments.
func (d dice) cuts(length, maxSegments int) (cuts []int) {
	for range d.IntN(min(4, cmp.Or(maxSegments, 4))) {
		cuts = append(cuts, d.among([]int{d.IntN(length + 1), d.IntN(length + 1), length / 2}))
	}
	slices.Sort(cuts)
	return cuts
}

// trial is an operation and what the oracle makes of it.
type trial struct {
	op            *cryptodev.Op
	config        cryptodev.SessionConfig
	plain, sealed []byte
	tag           []byte
	src, want     []byte // whole packets
}

func sealXTS(ask Oracle, key []byte, tweak [16]byte, unit int, plain []byte) (sealed []byte) {
	for piece := range slices.Chunk(plain, unit) {
		sealed = append(sealed, ask(cryptodev.AESXTS, key, tweak[:], nil, piece)...)
		for i := range tweak {
			if tweak[i]++; tweak[i] != 0 {
				break
			}
		}
	}
	return sealed
}

func (d dice) trial(r *Crypto, ask Oracle, c cryptodev.Capability) (x trial) {
	x.op = &cryptodev.Op{IV: [16]byte(d.bytes(16)), Offset: d.among([]int{0, d.IntN(100)})}
	x.config = cryptodev.SessionConfig{Algorithm: c.Algorithm, Decrypt: d.IntN(2) == 0}
	if c.Algorithm == cryptodev.AESXTS {
		unit := d.among([]int{16 + d.IntN(40), 16 + d.IntN(3000), 512})
		if len(c.DataUnits) > 0 {
			unit = d.among(slices.DeleteFunc(slices.Clone(c.DataUnits), func(n int) bool { return n > max(8192, slices.Min(c.DataUnits)) }))
		}
		unit = min(unit, c.MaxLength)
		units := min(d.IntN(5), c.MaxLength/unit)
		if units > 0 {
			x.config.DataUnit = unit
		}
		copy(x.op.IV[:], bytes.Repeat([]byte{0xff}, d.among([]int{0, 1, 8, 16}))) // so that counting carries
		x.config.Key, x.plain = d.bytes(d.among(c.KeySizes)), d.bytes(unit*max(units, 1))
		x.sealed = sealXTS(ask, x.config.Key, x.op.IV, unit, x.plain)
	} else {
		x.config.Key, x.config.TagSize = d.bytes(d.among(c.KeySizes)), d.among(c.TagSizes)
		x.plain = d.bytes(min(d.among([]int{0, d.IntN(64), d.IntN(9000)}), c.MaxLength))
		if x.op.AAD = d.bytes(min(d.among([]int{0, d.IntN(40), 1024}), c.MaxAAD)); len(x.plain)+len(x.op.AAD) == 0 {
			x.plain = d.bytes(1) // a device may refuse to work on nothing
		}
		sealed := ask(cryptodev.AESGCM, x.config.Key, x.op.IV[:12], x.op.AAD, x.plain)
		x.sealed, x.tag = sealed[:len(x.plain)], sealed[len(x.plain):][:x.config.TagSize]
	}
	in, out := x.plain, x.sealed
	if x.config.Decrypt {
		in, out = out, in
		copy(x.op.Tag[:], x.tag)
	}
	x.src = slices.Concat(d.bytes(x.op.Offset), in, d.bytes(d.IntN(20)))
	x.op.Session, x.op.Length, x.op.Src = r.Session(x.config), len(in), r.chain(x.src, d.cuts(len(x.src), c.MaxSegments)...)
	if x.want = slices.Clone(x.src); d.IntN(2) == 0 {
		x.want = d.bytes(len(x.src))
		x.op.Dst = r.chain(x.want, d.cuts(len(x.want), c.MaxSegments)...)
	}
	copy(x.want[x.op.Offset:], out)
	return x
}

// CompareRandom holds the device against an oracle. Bursts mix algorithms, keys
// and directions, and some have bad tags.
func (r *Crypto) CompareRandom(ask Oracle) {
	d, can := dice{rand.New(rand.NewPCG(1619, 3394))}, r.Device.Capabilities().Algorithms
	for i := range can {
		can[i].KeySizes = r.KeySizes(&can[i])
	}
	var trials []trial
	free := func() {
		for _, x := range trials {
			r.Cache.Free(x.op.Src, x.op.Dst)
		}
		trials = nil
	}
	r.Cleanup(free)
	for round := range 30 {
		free()
		var ops []*cryptodev.Op
		for range 1 + d.IntN(CryptoDepth+3) {
			x := d.trial(r, ask, can[d.IntN(len(can))])
			if x.tag != nil && x.config.Decrypt && d.IntN(3) == 0 {
				x.op.Tag[d.IntN(len(x.tag))] ^= 0x10
				clear(x.want[x.op.Offset:][:x.op.Length])
			}
			trials, ops = append(trials, x), append(ops, x.op)
		}
		r.Do(ops...)
		for i, x := range trials {
			what, status := fmt.Sprintf("round %d, operation %d, %+v", round, i, x.config), cryptodev.OK
			if x.config.Decrypt && !bytes.HasPrefix(x.op.Tag[:], x.tag) {
				status = cryptodev.AuthFailed
			} else if !bytes.HasPrefix(x.op.Tag[:], x.tag) {
				r.Errorf("%s: tag %x, want %x", what, x.op.Tag, x.tag)
			}
			r.Expect(what, x.op, status, x.want)
			if !x.op.Dst.IsZero() && !bytes.Equal(pooltest.Bytes(x.op.Src), x.src) {
				r.Errorf("%s: the source changed", what)
			}
			Check(r, x.op.Session.Close())
		}
	}

	// One huge unit, and then more units than the queue has slots.
	xts, key := r.Capability(cryptodev.AESXTS), d.bytes(64)
	for _, size := range [][2]int{{1 << 20, 1}, {512, 5 * CryptoDepth}} {
		s := r.Session(cryptodev.SessionConfig{Algorithm: cryptodev.AESXTS, Key: key, DataUnit: size[0]})
		if s == nil {
			continue
		}
		plain := d.bytes(size[0] * size[1])
		op := &cryptodev.Op{Session: s, Src: r.Packet(plain), Length: len(plain)}
		if r.Do(op); len(plain) <= xts.MaxLength && (xts.MaxSegments == 0 || span.Count(op.Src, 0, len(plain)) <= xts.MaxSegments) {
			r.Expect(fmt.Sprint(size), op, cryptodev.OK, sealXTS(ask, key, op.IV, size[0], plain))
		}
	}
}

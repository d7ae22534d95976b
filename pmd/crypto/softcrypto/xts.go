package softcrypto

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
	"math/bits"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/proto/keywrap"
	"github.com/gopmd/gopmd/internal/proto/span"
)

const blockSize = aes.BlockSize

// xts is IEEE 1619 with ciphertext stealing, which x/crypto/xts lacks, as it
// does tweaks of over 64 bits.
type xts struct {
	data, tweak cipher.Block
	dataUnit    int
	decrypt     bool
}

func newXTS(c cryptodev.SessionConfig) (cryptodev.Cipher, error) {
	data, err := aes.NewCipher(c.Key[:len(c.Key)/2])
	if err != nil {
		return nil, err
	}
	tweak, err := aes.NewCipher(c.Key[len(c.Key)/2:])
	return &xts{data, tweak, c.DataUnit, c.Decrypt}, err
}

func (x *xts) Close() error {
	keywrap.Wipe(x.data)
	keywrap.Wipe(x.tweak)
	return nil
}

// word is a little-endian number of 128 bits.
type word struct{ low, high uint64 }

func wordOf(b []byte) word {
	return word{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}
}

func (w word) put(b []byte) {
	binary.LittleEndian.PutUint64(b, w.low)
	binary.LittleEndian.PutUint64(b[8:], w.high)
}

func (w word) next() word {
	low, carry := bits.Add64(w.low, 1, 0)
	return word{low, w.high + carry}
}

// double multiplies by x in GF(2^128), without a branch on the secret.
func (w word) double() word {
	return word{w.low<<1 ^ uint64(int64(w.high)>>63)&0x87, w.high<<1 | w.low>>63}
}

func (x *xts) run(e *engine, op *cryptodev.Op) cryptodev.Status {
	dst, direct := span.Contiguous(op.Output(), op.Offset, op.Length)
	if !direct {
		dst = e.room(op.Length)
	}
	src, ok := span.Contiguous(op.Src, op.Offset, op.Length)
	if !ok {
		src = dst[:op.Src.CopyTo(dst, op.Offset)]
	}
	size, number := cmp.Or(x.dataUnit, op.Length), wordOf(op.IV[:])
	for at := 0; at < op.Length; at, number = at+size, number.next() {
		number.put(e.tweak[:])
		x.tweak.Encrypt(e.tweak[:], e.tweak[:])
		x.unit(e, dst[at:at+size], src[at:at+size], wordOf(e.tweak[:]))
	}
	if !direct {
		span.Write(op.Output(), op.Offset, dst)
	}
	return cryptodev.OK
}

func (x *xts) unit(e *engine, dst, src []byte, mask word) {
	partial := len(src) % blockSize
	if partial == 0 {
		x.blocks(e, dst, src, mask)
		return
	}
	// The last whole block is done twice, lending its end to the partial one in
	// between. Decrypting takes the two masks in the other order.
	at := len(src) - partial - blockSize
	first := x.blocks(e, dst[:at], src[:at], mask)
	second := first.double()
	if x.decrypt {
		first, second = second, first
	}
	whole := dst[at : at+blockSize]
	x.blocks(e, whole, src[at:at+blockSize], first)
	for i := range partial {
		whole[i], dst[at+blockSize+i] = src[at+blockSize+i], whole[i]
	}
	x.blocks(e, whole, whole, second)
}

// blocks does whole blocks and returns the next mask. Masking many at a time
// leaves the cipher calls independent, so the processor overlaps them.
func (x *xts) blocks(e *engine, dst, src []byte, mask word) word {
	for len(src) > 0 {
		n := min(len(src), len(e.masks))
		masks, out := e.masks[:n], dst[:n]
		for m := masks; len(m) >= blockSize; m = m[blockSize:] {
			mask.put(m)
			mask = mask.double()
		}
		subtle.XORBytes(out, src[:n], masks)
		for b := out; len(b) >= blockSize; b = b[blockSize:] {
			if x.decrypt {
				x.data.Decrypt(b, b)
			} else {
				x.data.Encrypt(b, b)
			}
		}
		subtle.XORBytes(out, out, masks)
		dst, src = dst[n:], src[n:]
	}
	return mask
}

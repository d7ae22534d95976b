package softcrypto

import (
	"crypto/fips140"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/proto/span"
)

// Package cpu obeys GODEBUG, but knows of VAES only beside AVX-512.
var hasVAES = cpu.X86.HasAVX2 && cpu.X86.HasAES && cpu.X86.HasVPCLMULQDQ && cpuid.CPU.Has(cpuid.VAES)

func newGCM(c cryptodev.SessionConfig) (sessionCipher, error) {
	if !hasVAES || fips140.Enabled() { // only Go's own module is validated
		return newLibraryGCM(c)
	}
	return newVectorGCM(c), nil
}

const powersSize = 128 * blockSize // a power of two, which covers a packet of 1,500 bytes

// vectorGCM is libraryGCM in assembly.
type vectorGCM struct {
	// powers are those of the hash key, from the highest down to the first.
	powers    [powersSize]byte //nolint:unused // only the assembly uses it
	roundKeys [15 * 4]uint32
	tagBytes  [blockSize]byte // 0xff for each byte that the tag has
	lastKey   int             // the last round key's offset in bytes
	wideFrom  uint            // the fewest bytes for which AVX-512 is used: 64 or more
	decrypt   bool
}

func newVectorGCM(c cryptodev.SessionConfig) *vectorGCM {
	keyWords := len(c.Key) / 4
	rounds := keyWords + 6
	g := &vectorGCM{lastKey: rounds * blockSize, wideFrom: math.MaxUint, decrypt: c.Decrypt}
	if cpu.X86.HasAVX512BW {
		g.wideFrom = 256
	}
	for i := range c.TagSize {
		g.tagBytes[i] = 0xff
	}
	// This is FIPS 197's key expansion, on little-endian words.
	words := g.roundKeys[:4*(rounds+1)]
	for i := range keyWords {
		words[i] = binary.LittleEndian.Uint32(c.Key[4*i:])
	}
	roundConstants := [...]uint32{0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36}
	for i := keyWords; i < len(words); i++ {
		word := words[i-1]
		if i%keyWords == 0 {
			word = subWord(bits.RotateLeft32(word, -8)) ^ roundConstants[i/keyWords-1]
		} else if keyWords == 8 && i%keyWords == 4 {
			word = subWord(word)
		}
		words[i] = words[i-keyWords] ^ word
	}
	fillPowers(g)
	return g
}

func (g *vectorGCM) Close() error {
	*g = vectorGCM{}
	return nil
}

func (g *vectorGCM) run(e *engine, op *cryptodev.Op) cryptodev.Status {
	text, contiguous := span.Contiguous(op.Src, op.Offset, op.Length)
	switch {
	case !contiguous || !op.Dst.IsZero():
		return g.runInScratch(e.room(op.Length), op)
	case !g.decrypt:
		sealVAES(g, &op.IV, &op.Tag, text, text, op.AAD)
	case !openVAES(g, &op.IV, &op.Tag, text, text, op.AAD):
		return cryptodev.AuthFailed
	}
	return cryptodev.OK
}

// runInScratch joins segments. It also keeps the ciphertext, which the cipher and
// the hash visit in turn, from a peer that can write its buffer but not the plaintext's.
func (g *vectorGCM) runInScratch(text []byte, op *cryptodev.Op) cryptodev.Status {
	if !g.decrypt {
		plain, ok := span.Contiguous(op.Src, op.Offset, op.Length)
		if !ok {
			plain = text[:op.Src.CopyTo(text, op.Offset)]
		}
		sealVAES(g, &op.IV, &op.Tag, text, plain, op.AAD)
		span.Write(op.Output(), op.Offset, text)
		return cryptodev.OK
	}
	op.Src.CopyTo(text, op.Offset)
	plain, direct := span.Contiguous(op.Output(), op.Offset, op.Length)
	if !direct {
		plain = text
	}
	if !openVAES(g, &op.IV, &op.Tag, plain, text, op.AAD) {
		return cryptodev.AuthFailed
	}
	if !direct {
		span.Write(op.Output(), op.Offset, plain)
	}
	return cryptodev.OK
}

// sealVAES encrypts src into dst, which is as long, and is the same or apart. It
// has read aad before it writes anything.
//
//go:noescape
func sealVAES(keys *vectorGCM, iv, tag *[16]byte, dst, src, aad []byte)

// openVAES undoes sealVAES. It writes nothing unless the tag is right.
//
//go:noescape
func openVAES(keys *vectorGCM, iv, tag *[16]byte, dst, src, aad []byte) bool

// fillPowers derives the hash key's powers from the round keys.
//
//go:noescape
func fillPowers(keys *vectorGCM)

// subWord applies the S-box to each byte, without a table.
func subWord(word uint32) uint32

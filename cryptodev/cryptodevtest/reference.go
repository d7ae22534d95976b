package cryptodevtest

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/hex"
	"slices"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/classrig"
)

// reference is a [classrig.Oracle] on Go's AES.
func (r *rig) reference(a cryptodev.Algorithm, key, iv, aad, text []byte) []byte {
	block := func(key []byte) cipher.Block { return classrig.Must(aes.NewCipher(key))(r) }
	if a == gcm {
		return classrig.Must(cipher.NewGCM(block(key)))(r).Seal(nil, iv, text, aad)
	}
	data, out := block(key[:len(key)/2]), slices.Clone(text)
	var tweak [aes.BlockSize]byte
	block(key[len(key)/2:]).Encrypt(tweak[:], iv)
	for at := 0; at < len(out); at += aes.BlockSize {
		if tail := out[at:]; len(tail) < aes.BlockSize { // ciphertext stealing
			at -= aes.BlockSize
			for i := range tail {
				tail[i], out[at+i] = out[at+i], tail[i]
			}
			sealBlock(data, &tweak, out[at:])
			break
		}
		sealBlock(data, &tweak, out[at:])
	}
	return out
}

// sealBlock encrypts the first block of b, and doubles the tweak in GF(2¹²⁸).
func sealBlock(data cipher.Block, tweak *[aes.BlockSize]byte, b []byte) {
	subtle.XORBytes(b, b, tweak[:])
	data.Encrypt(b, b)
	subtle.XORBytes(b, b, tweak[:])
	var carry byte
	for i, v := range tweak {
		tweak[i], carry = v<<1|carry, v>>7
	}
	tweak[0] ^= 0x87 * carry
}

func unhex(s string) []byte {
	b, _ := hex.DecodeString(s) // only constants come here
	return b
}

package softcrypto

import (
	"crypto/aes"
	"crypto/cipher"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/proto/keywrap"
	"github.com/gopmd/gopmd/internal/proto/span"
)

const nonceSize = 12

// libraryGCM is AES-GCM on crypto/cipher.
type libraryGCM struct {
	block   cipher.Block
	aead    cipher.AEAD
	tagSize int
	decrypt bool
}

func newLibraryGCM(c cryptodev.SessionConfig) (sessionCipher, error) {
	block, err := aes.NewCipher(c.Key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithTagSize(block, c.TagSize)
	if err != nil {
		keywrap.Wipe(block)
		return nil, err
	}
	return &libraryGCM{block, aead, c.TagSize, c.Decrypt}, nil
}

func (g *libraryGCM) Close() error {
	keywrap.Wipe(g.aead)
	keywrap.Wipe(g.block)
	return nil
}

// run goes through scratch space, as Go wants the tag right after the ciphertext.
func (g *libraryGCM) run(e *engine, op *cryptodev.Op) cryptodev.Status {
	room := e.room(op.Length + g.tagSize + len(op.AAD))
	sealed, aad := room[:op.Length+g.tagSize], room[op.Length+g.tagSize:]
	text, tag := sealed[:op.Length], sealed[op.Length:]
	if !g.decrypt {
		plain, ok := span.Contiguous(op.Src, op.Offset, op.Length)
		if !ok {
			plain = text[:op.Src.CopyTo(text, op.Offset)]
		}
		g.aead.Seal(sealed[:0], op.IV[:nonceSize], plain, op.AAD)
		copy(op.Tag[:], tag)
		span.Write(op.Output(), op.Offset, text)
		return cryptodev.OK
	}
	op.Src.CopyTo(text, op.Offset)
	copy(tag, op.Tag[:])
	copy(aad, op.AAD) // Open panics if it overlaps the output
	plain, direct := span.Contiguous(op.Output(), op.Offset, op.Length)
	if !direct {
		plain = text
	}
	if _, err := g.aead.Open(plain[:0], op.IV[:nonceSize], sealed, aad); err != nil {
		return cryptodev.AuthFailed
	}
	if !direct {
		span.Write(op.Output(), op.Offset, plain)
	}
	return cryptodev.OK
}

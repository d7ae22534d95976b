package mlx5model

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"slices"

	"github.com/gopmd/gopmd/internal/proto/keywrap"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// The crypto engine's kinds of object. Their contexts are not kept, being secret.
const (
	DEK         Kind = "DEK"
	CryptoLogin Kind = "crypto login"
)

// ImportKEK returns import key 0, with which every model is commissioned: the
// bytes from 0 to 31.
func ImportKEK() []byte { return counting(32) }

// Credential returns credential 0, unwrapped: the bytes from 0 to 39.
func Credential() []byte { return counting(40) }

func counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

// dek is a data encryption key.
type dek struct {
	object
	pd, purpose uint32
	data, tweak cipher.Block
	aead        cipher.AEAD // for the last tag size
	tag         []byte      // nil if it has none
}

func init() {
	addGeneralObject(prm.ObjectDEK, generalObject{kind: DEK, in: prm.GeneralIn.Size + prm.DEK.Size, create: (*call).createDEK})
	addGeneralObject(prm.ObjectCryptoLogin, generalObject{kind: CryptoLogin, in: prm.GeneralIn.Size + prm.CryptoLogin.Size, create: (*call).login})
}

func (m *Model) count(kind Kind) (n int) {
	for key := range m.objects {
		if key.kind == kind {
			n++
		}
	}
	return n
}

func (c *call) login() {
	body := c.in[prm.GeneralIn.Size:]
	if c.count(CryptoLogin) > 0 {
		refuse(prm.StatusBadResourceState, "there is a login already")
	}
	require(prm.CryptoLoginCredentialID.Get(body) == 0 && prm.CryptoLoginKEKID.Get(body) == 0, "there is no such credential or import key")
	credential, err := keywrap.Unwrap(ImportKEK(), prm.CryptoLoginCredential.In(body))
	require(err == nil && bytes.Equal(credential, Credential()), "the credential is wrong")
	c.add(CryptoLogin, new(object), nil)
}

func (c *call) createDEK() {
	body, caps := c.in[prm.GeneralIn.Size:], c.caps.Page(prm.CapTypeCrypto)
	k := &dek{pd: use[*object](c, PD, prm.DEKPD.Get(body)).id, purpose: prm.DEKKeyPurpose.Get(body)}
	require(prm.DEKKeySize.Get(body) <= prm.KeySize256, "unknown key size")
	if c.count(DEK) >= 1<<prm.CapLogMaxDEK.Get(c.caps.general()) {
		refuse(prm.StatusLimitExceeded, "no DEK is left")
	}
	size, field := 16<<prm.DEKKeySize.Get(body), prm.DEKKey.In(body)
	switch k.purpose {
	case prm.KeyPurposeGCM:
		require(prm.CryptoCapMMOQP.Get(caps) && !prm.DEKHasKeytag.Get(body), "AES-GCM is not offered, or its key has a tag")
		require(allZero(field[:32-size]) && allZero(field[32:]), "an AES-GCM key must end at byte 32 of its field")
		k.data, _ = aes.NewCipher(field[32-size : 32]) // the size is valid
	case prm.KeyPurposeXTS:
		key := c.importXTSKey(field, 2*size, prm.DEKHasKeytag.Get(body))
		k.data, _ = aes.NewCipher(key[:size])
		k.tweak, _ = aes.NewCipher(key[size : 2*size])
		if len(key) > 2*size {
			k.tag = slices.Clone(key[2*size:])
		}
	default:
		refuse(prm.StatusBadParameter, "key purpose %d is not offered", k.purpose)
	}
	c.add(DEK, k, nil)
}

// importXTSKey returns the two keys, followed by any tag.
func (c *call) importXTSKey(field []byte, size int, tagged bool) []byte {
	if tagged {
		size += 8
	}
	if prm.CryptoCapWrappedImportMethod.Get(c.caps.Page(prm.CapTypeCrypto))&prm.CryptoWrappedXTS == 0 {
		require(allZero(field[size:]), "bytes follow the key")
		return field[:size]
	}
	if c.count(CryptoLogin) == 0 {
		refuse(prm.StatusBadResourceState, "a wrapped key needs a login")
	}
	key, err := keywrap.Unwrap(ImportKEK(), field[:size+keywrap.Overhead])
	require(err == nil && allZero(field[size+keywrap.Overhead:]), "the key does not unwrap")
	return key
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// findDEK returns a key that a request may use.
func (m *Model) findDEK(r *request, number, purpose uint32) (*dek, error) {
	k := lookUp[*dek](m, DEK, number)
	if k == nil || k.pd != r.queue.pd || k.purpose != purpose {
		return nil, fail(prm.SyndromeLocalOperation, "DEK %#x does not exist, or is of another domain or purpose", number)
	}
	return k, nil
}

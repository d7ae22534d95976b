package mlx5crypto

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// dek is a key inside the adapter. Sessions with the same key share one.
type dek struct {
	object   mlx5.Object
	sessions int
}

// fingerprint finds a dek without a copy of its key: it is a hash of the
// command that made it.
type fingerprint [sha256.Size]byte

// session is the driver's cryptodev.Cipher.
type session struct {
	gcm, decrypt      bool
	dek               uint32
	dataUnit, tagSize int

	device *device
	print  fingerprint
}

func sessionOf(op *cryptodev.Op) *session { return op.Session.Cipher().(*session) }

// createGeneral returns the command that makes a general object, and its body.
func createGeneral(kind uint32, layout prm.Layout) (in, body []byte) {
	in = prm.GeneralIn.Command(prm.OpCreateGeneralObject, layout.Size)
	prm.GeneralType.Set(in, kind)
	return in, in[prm.GeneralIn.Size:]
}

func (d *device) login(o Options) error {
	if size := prm.CryptoLoginCredential.Size; len(o.Credential) != size {
		return fmt.Errorf("the adapter takes only wrapped keys, which needs a login: give wcs_file, with a wrapped credential of %d bytes, not %d", size, len(o.Credential))
	}
	if uint(o.CredentialID) > maxID || uint(o.ImportKEKID) > maxID {
		return fmt.Errorf("the numbers of a credential and of an import key are from 0 to %d", maxID)
	}
	in, body := createGeneral(prm.ObjectCryptoLogin, prm.CryptoLogin)
	defer clear(in)
	prm.CryptoLoginCredentialID.Set(body, uint32(o.CredentialID))
	prm.CryptoLoginKEKID.Set(body, uint32(o.ImportKEKID))
	copy(prm.CryptoLoginCredential.In(body), o.Credential)
	login, err := d.hca.Create(in, nil)
	if err != nil {
		return fmt.Errorf("logging in: %w; check wcs_file, credential_id and import_kek_id", err)
	}
	d.parts.Push(login)
	return nil
}

func (d *device) NewCipher(c cryptodev.SessionConfig) (cryptodev.Cipher, error) {
	in, body := createGeneral(prm.ObjectDEK, prm.DEK)
	defer clear(in)
	d.describeKey(body, c)
	s := &session{gcm: c.Algorithm == cryptodev.AESGCM, decrypt: c.Decrypt, dataUnit: c.DataUnit, tagSize: c.TagSize, device: d, print: sha256.Sum256(in)}
	key := d.deks[s.print]
	if key == nil {
		object, err := d.hca.Create(in, nil)
		if err != nil && c.Wrapped {
			return nil, fmt.Errorf("loading the key: %w; check that it is wrapped under the import key of the login", err)
		} else if err != nil {
			return nil, fmt.Errorf("loading the key, with %d loaded already: %w", len(d.deks), err)
		}
		key = &dek{object: object}
		d.deks[s.print] = key
	}
	key.sessions++
	s.dek = key.object.Number()
	return s, nil
}

func (d *device) describeKey(body []byte, c cryptodev.SessionConfig) {
	const tagSize, wrapping = 8, 8
	field, size := prm.DEKKey.In(body), len(c.Key)
	prm.DEKPD.Set(body, d.hca.PD())
	if c.Algorithm == cryptodev.AESGCM {
		prm.DEKKeyPurpose.Set(body, prm.KeyPurposeGCM)
		copy(field[32-size:], c.Key) // a short key ends where a long one does
	} else {
		prm.DEKKeyPurpose.Set(body, prm.KeyPurposeXTS)
		copy(field, c.Key)
		if !c.Wrapped {
			binary.BigEndian.PutUint64(field[size:], d.keyTag)
		}
		prm.DEKHasKeytag.Set(body, !c.Wrapped || size%32 == tagSize+wrapping)
		size = size / 32 * 16
	}
	if size == 32 {
		prm.DEKKeySize.Set(body, prm.KeySize256)
	}
}

func (s *session) Close() error {
	id := s.print
	clear(s.print[:])
	key := s.device.deks[id]
	if key.sessions--; key.sessions > 0 {
		return nil
	}
	delete(s.device.deks, id)
	err := key.object.Close()
	if err != nil {
		s.device.parts.Push(key.object) // for another try when the device closes
	}
	return err
}

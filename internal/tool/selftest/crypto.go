package selftest

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
)

var cryptoSuite = suite[*cryptoDevice]{classCrypto, openCrypto, []check[*cryptoDevice]{
	{"aes-xts", checkXTS},
	{"aes-gcm", checkGCM},
	{"bad-tag", checkBadTag},
}}

type cryptoDevice struct {
	*cryptodev.Device
	pool *mbuf.Pool
}

func openCrypto(s *step, rt *eal.Runtime) (_ *cryptoDevice, err error) {
	text := s.target.text(classCrypto)
	if c := s.target.Capabilities; c != nil && c.Crypto.WrappedKeys && text == s.target.name {
		if !c.Crypto.GCM128 && !c.Crypto.GCM256 {
			return nil, skip("it takes only wrapped keys: add class=crypto,wcs_file=FILE to test the login")
		}
		text += ",algo=gcm"
	}
	d := new(cryptoDevice)
	if d.pool, err = sharedPool(rt, 512); err != nil {
		return nil, err
	}
	if d.Device, err = cryptodev.Open(rt, text, cryptodev.Config{Depth: 16}); err != nil {
		return nil, err
	}
	for _, c := range d.Capabilities().Algorithms {
		s.note("%+v", c)
	}
	return d, nil
}

func (d *cryptoDevice) capability(algorithm cryptodev.Algorithm) (cryptodev.Capability, error) {
	for _, c := range d.Capabilities().Algorithms {
		if c.Algorithm == algorithm && len(c.KeySizes) > 0 {
			return c, nil
		}
	}
	return cryptodev.Capability{}, skip(fmt.Sprintf("the device has no %v with plain keys", algorithm))
}

// job is an operation in place, and what must come of it.
type job struct {
	session cryptodev.SessionConfig
	op      cryptodev.Op
	in, out []byte
	pieces  int // the size of its segments; 0 fills each
	tag     []byte
	status  cryptodev.Status
}

// run has the jobs in flight together.
func (d *cryptoDevice) run(s *step, jobs ...job) (err error) {
	cache := d.pool.NewCache()
	defer cache.Close()
	ops := make([]*cryptodev.Op, len(jobs))
	for i, j := range jobs {
		op := j.op
		if op.Session, err = d.NewSession(j.session); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, op.Session.Close()) }()
		if op.Src, err = newPacket(cache, j.in, j.pieces); err != nil {
			return err
		}
		defer cache.Free(op.Src)
		op.Length, ops[i] = len(j.in), &op
	}
	qp, err := d.Lease(0)
	if err != nil {
		return err
	}
	defer qp.Release()
	if err := awaitOps(s, qp, ops); err != nil {
		return err
	}
	for i, j := range jobs {
		what := fmt.Sprintf("job %d (%v, a %d-byte key, decrypt %t)", i+1, j.session.Algorithm, len(j.session.Key), j.session.Decrypt)
		if ops[i].Status != j.status {
			return fmt.Errorf("%s ended as %q, not %q", what, ops[i].Status, j.status)
		}
		if err := errors.Join(compare("the output", contents(ops[i].Src), j.out), compare("the tag", ops[i].Tag[:len(j.tag)], j.tag)); err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	return nil
}

// queuePair is a crypto or a regex one.
type queuePair[Op any] interface {
	Enqueue([]*Op) int
	Dequeue([]*Op) int
}

func awaitOps[Op any](s *step, qp queuePair[Op], ops []*Op) error {
	unsent, room := ops, make([]*Op, len(ops))
	return s.await("the operations to finish", func() (bool, error) {
		unsent = unsent[qp.Enqueue(unsent):]
		room = room[qp.Dequeue(room):]
		return len(room) == 0, nil
	})
}

// bothWays returns a job that encrypts and one that decrypts, each whole and in pieces.
func bothWays(encrypt job) []job {
	decrypt := encrypt
	decrypt.session.Decrypt, decrypt.in, decrypt.out, decrypt.tag = true, encrypt.out, encrypt.in, nil
	copy(decrypt.op.Tag[:], encrypt.tag)
	jobs := []job{encrypt, decrypt, encrypt, decrypt}
	jobs[2].pieces = len(encrypt.in)/3 + 1
	jobs[3].pieces = jobs[2].pieces
	return jobs
}

// encryptXTS is IEEE 1619 for whole blocks, on the standard library's AES. It
// shares no code with any driver.
func encryptXTS(key, plain []byte, unit int, number uint64) ([]byte, error) {
	data, err := aes.NewCipher(key[:len(key)/2])
	tweaker, tweakErr := aes.NewCipher(key[len(key)/2:])
	if err := cmp.Or(err, tweakErr); err != nil {
		return nil, err
	}
	out, le := slices.Clone(plain), binary.LittleEndian
	for part := range slices.Chunk(out, unit) {
		tweak := le.AppendUint64(le.AppendUint64(nil, number), 0)
		tweaker.Encrypt(tweak, tweak)
		for block := range slices.Chunk(part, aes.BlockSize) {
			subtle.XORBytes(block, block, tweak)
			data.Encrypt(block, block)
			subtle.XORBytes(block, block, tweak)
			low, high := le.Uint64(tweak), le.Uint64(tweak[8:])
			le.PutUint64(tweak, (low<<1)^(high>>63)*0x87)
			le.PutUint64(tweak[8:], high<<1|low>>63)
		}
		number++
	}
	return out, nil
}

func checkXTS(s *step, d *cryptoDevice) error {
	c, err := d.capability(cryptodev.AESXTS)
	if err != nil {
		return err
	}
	const firstTweak = 0x01020304050607
	for _, keySize := range c.KeySizes {
		key := pattern(keySize, keySize)
		for _, shape := range []struct{ unit, length int }{{0, 512}, {512, 2048}, {4096, 4096}} {
			if shape.unit != 0 && len(c.DataUnits) > 0 && !slices.Contains(c.DataUnits, shape.unit) {
				continue
			}
			j := job{session: cryptodev.SessionConfig{Algorithm: cryptodev.AESXTS, Key: key, DataUnit: shape.unit}, status: cryptodev.OK}
			j.in = pattern(shape.length, shape.length)
			j.op.SetTweak(firstTweak)
			if j.out, err = encryptXTS(key, j.in, cmp.Or(shape.unit, shape.length), firstTweak); err != nil {
				return err
			}
			if err := d.run(s, bothWays(j)...); err != nil {
				return fmt.Errorf("data unit %d: %w", shape.unit, err)
			}
		}
	}
	return nil
}

func gcmJob(keySize, tagSize, length, aad int) (job, error) {
	j := job{session: cryptodev.SessionConfig{Algorithm: cryptodev.AESGCM, Key: pattern(keySize, keySize), TagSize: tagSize}, status: cryptodev.OK}
	block, err := aes.NewCipher(j.session.Key)
	if err != nil {
		return j, err
	}
	reference, err := cipher.NewGCM(block)
	if err != nil {
		return j, err
	}
	nonce := pattern(length+1, reference.NonceSize())
	copy(j.op.IV[:], nonce)
	j.in, j.op.AAD = pattern(length, length), pattern(2, aad)
	sealed := reference.Seal(nil, nonce, j.in, j.op.AAD)
	j.out, j.tag = sealed[:length], sealed[length:][:tagSize]
	return j, nil
}

func checkGCM(s *step, d *cryptoDevice) error {
	c, err := d.capability(cryptodev.AESGCM)
	if err != nil {
		return err
	}
	for _, keySize := range c.KeySizes {
		for _, tagSize := range c.TagSizes {
			for _, shape := range []struct{ length, aad int }{{16, 0}, {61, 13}, {4000, 8}} {
				j, err := gcmJob(keySize, tagSize, min(shape.length, c.MaxLength), min(shape.aad, c.MaxAAD))
				if err == nil {
					err = d.run(s, bothWays(j)...)
				}
				if err != nil {
					return fmt.Errorf("a %d-byte tag: %w", tagSize, err)
				}
			}
		}
	}
	return nil
}

// checkBadTag puts jobs behind a forged one. They work in place, so one that the
// device had run before it was flushed would come out wrong.
func checkBadTag(s *step, d *cryptoDevice) error {
	c, err := d.capability(cryptodev.AESGCM)
	if err != nil {
		return err
	}
	j, err := gcmJob(c.KeySizes[0], slices.Max(c.TagSizes), 256, min(8, c.MaxAAD))
	if err != nil {
		return err
	}
	jobs := bothWays(j)
	forged := jobs[1]
	forged.op.Tag[0] ^= 1
	forged.status, forged.out = cryptodev.AuthFailed, make([]byte, len(j.in))
	return d.run(s, append([]job{forged}, jobs...)...)
}

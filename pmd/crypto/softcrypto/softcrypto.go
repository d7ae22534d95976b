// Package softcrypto is the crypto_soft driver: AES-XTS and AES-GCM on the CPU. It
// does each operation on the goroutine that enqueues it. AES-GCM is in assembly on
// x86 CPUs with VAES, except in FIPS 140 mode; all else is on Go's crypto packages.
//
// The keys are kek_file, a file with [Options.KEK] in hexadecimal, and keytag.
package softcrypto

import (
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/proto/keywrap"
	"github.com/gopmd/gopmd/pmd/crypto/internal/keyargs"
)

const (
	driverName = "crypto_soft"
	maxLength  = 16 << 20 // IEEE 1619's longest data unit
	keyTagSize = 8
)

// Options describes a software device. The zero value works.
type Options struct {
	Name string // of the device; made up if empty
	// KEK, of 16, 24 or 32 bytes, lets sessions have keys wrapped under it.
	KEK cryptodev.Key
	// KeyTag is what a wrapped AES-XTS key's tag must be, if it has one.
	KeyTag uint64
}

func init() {
	cryptodev.Register(cryptodev.Driver{Name: driverName, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config cryptodev.Config) (*cryptodev.Device, error) {
		o := Options{Name: args.Name()}
		keyargs.Tag(args, &o.KeyTag)
		err := keyargs.Finish(args, "kek_file", &o.KEK)
		defer clear(o.KEK)
		if err != nil {
			return nil, err
		}
		return Open(rt, o, config)
	}})
}

// Open opens a software device.
func Open(rt *eal.Runtime, o Options, config cryptodev.Config) (*cryptodev.Device, error) {
	return cryptodev.NewDevice(rt, driverName, o.Name, config, func(cryptodev.Setup) (cryptodev.Backend, error) {
		if !slices.Contains([]int{0, 16, 24, 32}, len(o.KEK)) {
			return nil, fmt.Errorf("the wrapping key has %d bytes: it needs 16, 24 or 32", len(o.KEK))
		}
		return &device{kek: slices.Clone(o.KEK), keyTag: o.KeyTag}, nil
	})
}

type device struct {
	kek     cryptodev.Key
	keyTag  uint64
	engines []*engine
}

func (d *device) Capabilities() cryptodev.Capabilities {
	xts := cryptodev.Capability{Algorithm: cryptodev.AESXTS, KeySizes: []int{32, 64}, MaxLength: maxLength}
	gcm := cryptodev.Capability{Algorithm: cryptodev.AESGCM, KeySizes: []int{16, 24, 32},
		TagSizes: []int{12, 13, 14, 15, 16}, MaxAAD: maxLength, MaxLength: maxLength}
	if len(d.kek) > 0 {
		xts.WrappedKeySizes, gcm.WrappedKeySizes = []int{40, 48, 72, 80}, []int{24, 32, 40}
	}
	return cryptodev.Capabilities{Algorithms: []cryptodev.Capability{xts, gcm}}
}

func (d *device) Queue(int) cryptodev.QueueBackend {
	e := &engine{scratch: make([]byte, initialScratch)}
	d.engines = append(d.engines, e)
	return e
}

func (d *device) NewCipher(c cryptodev.SessionConfig) (_ cryptodev.Cipher, err error) {
	if c.Wrapped {
		if c.Key, err = keywrap.Unwrap(d.kek, c.Key); err != nil {
			return nil, err
		}
		defer clear(c.Key)
	}
	if c.Algorithm == cryptodev.AESGCM {
		return newGCM(c)
	}
	if size := len(c.Key) - keyTagSize; size%32 == 0 {
		if subtle.ConstantTimeCompare(c.Key[size:], binary.BigEndian.AppendUint64(nil, d.keyTag)) != 1 {
			return nil, errors.New("the wrapped key's tag is not the device's: check the keytag option")
		}
		c.Key = c.Key[:size]
	}
	return newXTS(c)
}

func (d *device) Stop() error {
	clear(d.kek)
	return nil
}

func (d *device) Close() error {
	for _, e := range d.engines {
		clear(e.scratch)
		*e = engine{}
	}
	return nil
}

// Package mlx5crypto is the crypto_mlx5 driver: AES-XTS, and AES-GCM where
// firmware offers it, on ConnectX and BlueField adapters. It has run only against
// the model in package sim, never on an adapter.
//
// A device is named by its PCI address. The keys are DPDK's: algo, max_segs_num,
// keytag, wcs_file, credential_id and import_kek_id, as in [Options].
package mlx5crypto

import (
	"errors"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/crypto/internal/keyargs"
)

const (
	driverName      = "crypto_mlx5"
	defaultSegments = 8
	maxSegments     = 48
	maxID           = 1<<24 - 1
)

// Options describes a device. Only Address is needed.
type Options struct {
	Address string // such as "03:00.0"
	// Only, unless 0, is the one algorithm to set up queues and keys for (algo).
	Only cryptodev.Algorithm
	// MaxSegments is how many segments an operation may touch: 8 by default, at
	// most 48. Firmware may allow fewer; see the device's capabilities.
	MaxSegments int
	// KeyTag is stored with each plaintext AES-XTS key. A wrapped key that has a
	// tag must have this one, or its operations fail.
	KeyTag uint64
	// Credential is for an adapter that takes only wrapped AES-XTS keys: the 48
	// bytes of its credential number CredentialID, wrapped under its import key
	// number ImportKEKID. wcs_file names a file that has them in hexadecimal.
	Credential                cryptodev.Key
	CredentialID, ImportKEKID int
}

var algorithms = map[string]cryptodev.Algorithm{"xts": cryptodev.AESXTS, "0": cryptodev.AESXTS, "gcm": cryptodev.AESGCM, "1": cryptodev.AESGCM}

func init() {
	cryptodev.Register(cryptodev.Driver{Name: driverName, PCI: mlx5.IDs(), Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config cryptodev.Config) (*cryptodev.Device, error) {
		o := Options{Address: args.Name()}
		args.AllowOctal()
		args.Func("algo", func(value string) error {
			if n, err := keyargs.Number(value); err == nil {
				value = strconv.FormatUint(n, 10)
			}
			if o.Only = algorithms[strings.ToLower(value)]; o.Only == 0 {
				return errors.New("give one of xts, gcm, 0, 1")
			}
			return nil
		})
		args.Int("max_segs_num", &o.MaxSegments, 1, maxSegments)
		args.Int("credential_id", &o.CredentialID, 0, maxID)
		args.Int("import_kek_id", &o.ImportKEKID, 0, maxID)
		keyargs.Tag(args, &o.KeyTag)
		err := keyargs.Finish(args, "wcs_file", &o.Credential)
		defer clear(o.Credential)
		if err != nil {
			return nil, err
		}
		return Open(rt, o, config)
	}})
}

// Open opens the crypto engine of a PCI function, which other classes may have
// open too. If there is no such engine, the error wraps [errors.ErrUnsupported].
func Open(rt *eal.Runtime, o Options, config cryptodev.Config) (*cryptodev.Device, error) {
	address, err := pci.ParseName(o.Address)
	if err != nil {
		return nil, err
	}
	return cryptodev.NewDevice(rt, driverName, address.String(), config, func(s cryptodev.Setup) (cryptodev.Backend, error) {
		return newDevice(rt, o, s)
	})
}

// Package keyargs reads the device keys that the crypto drivers share.
package keyargs

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
)

// Number reads a value as DPDK does: decimal, or octal after 0, or hexadecimal after 0x.
func Number(value string) (uint64, error) {
	return strconv.ParseUint(strings.TrimPrefix(value, "+"), 0, 64)
}

// Tag reads keytag.
func Tag(args *eal.DeviceArgs, tag *uint64) {
	args.Func("keytag", func(value string) (err error) {
		if *tag, err = Number(value); err != nil {
			return errors.New("give a number of up to 64 bits, such as 0x1122334455667788")
		}
		return nil
	})
}

// Finish asks for a last key, which names a file with a secret, checks args.Err,
// and then reads that file, if one is named.
func Finish(args *eal.DeviceArgs, key string, secret *cryptodev.Key) (err error) {
	var path string
	args.Text(key, &path)
	if err := args.Err(); err != nil || path == "" {
		return err
	}
	if *secret, err = cryptodev.ReadKeyFile(path); err != nil {
		return fmt.Errorf("%s: %s: %w", args.Name(), key, err)
	}
	return nil
}

// Cryptfile encrypts or decrypts a disk image with AES-XTS, in software or on
// the crypto device that is named.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/crypto/mlx5crypto"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

const synopsis = "cryptfile [EAL options] -- --key-file HEXFILE --unit 512|4096 [--decrypt] IN OUT"

type options struct {
	device           string
	keyFile, in, out string
	unit             int
	decrypt          bool
}

// keyLike finds a key, in hexadecimal or base64, that was typed where it does not belong.
var keyLike = regexp.MustCompile(`(?:[[:xdigit:]][:\s]?){31,}|[[:alnum:]+/_-]{22,}==?|[[:alnum:]+/]{64,}`)

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "cryptfile:", keyLike.ReplaceAllString(err.Error(), "[a key?]"))
		os.Exit(eal.ExitStatus(err))
	}
}

func parse(args, devices []string) (o options, err error) {
	o.device = "crypto_soft"
	flags := pflag.NewFlagSet("cryptfile", pflag.ContinueOnError)
	flags.StringVar(&o.keyFile, "key-file", "", "`HEXFILE` with a key of 32 or 64 bytes, or one wrapped for the device")
	flags.IntVar(&o.unit, "unit", 0, "`BYTES` in a data unit: 512 or 4096")
	flags.BoolVar(&o.decrypt, "decrypt", false, "decrypt IN")
	flags.Usage = func() { fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage()) }
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case o.keyFile == "":
		return o, errors.New("--key-file is missing; make one with: openssl rand -hex 64")
	case o.unit != 512 && o.unit != 4096:
		return o, errors.New("--unit must be 512 or 4096")
	case flags.NArg() != 2:
		return o, errors.New("name two files, IN and OUT")
	case len(devices) > 1:
		return o, errors.New("name one device at most")
	case len(devices) == 1:
		o.device = devices[0]
	}
	o.in, o.out = flags.Arg(0), flags.Arg(1)
	return o, nil
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	o, err := parse(args, rt.Config().Devices)
	if errors.Is(err, pflag.ErrHelp) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: batch, DataRoom: o.unit, Headroom: -1})
	if err != nil {
		return err
	}
	device, err := cryptodev.Open(rt, o.device, cryptodev.Config{Depth: batch})
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "driver=%s\n", device.Driver())
	session, err := newSession(device, o)
	if err != nil {
		return err
	}
	in, size, err := openInput(o)
	if err != nil {
		return err
	}
	defer in.Close()

	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	defer context.AfterFunc(ctx, func() { in.Close() })() // wakes a read from a pipe
	return replace(o.out, func(out *os.File) error {
		bar := newProgress(os.Stderr, size)
		defer bar.end()
		err := convert(ctx, device, session, pool, in, bar.counting(out))
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return err
	})
}

func newSession(device *cryptodev.Device, o options) (*cryptodev.Session, error) {
	key, err := cryptodev.ReadKeyFile(o.keyFile)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	config := cryptodev.SessionConfig{Algorithm: cryptodev.AESXTS, Key: key, DataUnit: o.unit, Decrypt: o.decrypt}
	if c, ok := device.Capabilities().For(cryptodev.AESXTS); ok {
		config.Wrapped = slices.Contains(c.WrappedKeySizes, len(key))
	}
	session, err := device.NewSession(config)
	if err != nil {
		return nil, fmt.Errorf("using key file %q: %w", o.keyFile, err)
	}
	return session, nil
}

// Cryptfile encrypts or decrypts a disk image with AES-XTS, in software or on
// the crypto device that is named.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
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

const usage = "usage: cryptfile [EAL options] -- --key-file HEXFILE --unit 512|4096 [--decrypt] IN OUT"

type options struct {
	eal              eal.Config
	keyFile, in, out string
	unit             int
	decrypt          bool
}

func main() {
	o, err := parse(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "cryptfile: %v\n%s\n", err, usage)
		os.Exit(2)
	}
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "cryptfile:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	if o.eal, args, err = eal.ParseArgs(args); err != nil {
		return o, err
	}
	flags := pflag.NewFlagSet("cryptfile", pflag.ContinueOnError)
	flags.StringVar(&o.keyFile, "key-file", "", "`HEXFILE` with a key of 32 or 64 bytes, or one wrapped for the device")
	flags.IntVar(&o.unit, "unit", 0, "`BYTES` in a data unit: 512 or 4096")
	flags.BoolVar(&o.decrypt, "decrypt", false, "decrypt IN")
	flags.Usage = func() { fmt.Printf("%s\n\n%s\nEAL options:\n%s", usage, flags.FlagUsages(), eal.Usage()) }
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case o.keyFile == "":
		return o, errors.New("--key-file is missing; make one with: openssl rand -hex 64")
	case o.unit != 512 && o.unit != 4096:
		return o, errors.New("--unit must be 512 or 4096")
	case flags.NArg() != 2:
		return o, errors.New("name two files, IN and OUT")
	case len(o.eal.Devices)+len(o.eal.Sim) > 1:
		return o, errors.New("name one device at most")
	}
	o.in, o.out = flags.Arg(0), flags.Arg(1)
	return o, nil
}

func run(o options) (err error) {
	rt, err := eal.Init(o.eal)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: batch, DataRoom: o.unit, Headroom: -1})
	if err != nil {
		return err
	}
	name := "crypto_soft"
	if named := rt.Config().Devices; len(named) > 0 {
		name = named[0]
	}
	device, err := cryptodev.Open(rt, name, cryptodev.Config{Depth: batch})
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

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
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
	for _, c := range device.Capabilities() {
		if c.Algorithm == cryptodev.AESXTS {
			config.Wrapped = slices.Contains(c.WrappedKeySizes, len(key))
		}
	}
	session, err := device.NewSession(config)
	if err != nil {
		return nil, fmt.Errorf("using key file %q: %w", o.keyFile, err)
	}
	return session, nil
}

//go:build amd64 || arm64

// Web serves a folder's files on port 80 of a device, with net/http.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/sockets"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
)

const synopsis = "web [EAL options] -- --address CIDR --dir DIR [--gateway IP]"

func main() {
	log.SetFlags(0)
	if err := eal.Main(os.Args[1:], run); err != nil {
		log.Print("web: ", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	config, flags := sockets.Config{Addresses: make([]netip.Prefix, 1)}, pflag.NewFlagSet("web", pflag.ExitOnError)
	flags.TextVar(&config.Addresses[0], "address", netip.Prefix{}, "the server's address, as a `CIDR` such as 192.0.2.1/24")
	flags.Func("gateway", "the `IP` address of the router to other networks", func(text string) error {
		gateway, err := netip.ParseAddr(text)
		config.Gateways = append(config.Gateways, gateway)
		return err
	})
	dir := flags.String("dir", "", "the `folder` to serve")
	flags.Usage = func() { fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage()) }
	if flags.Parse(args) != nil || flags.NArg() > 0 || *dir == "" || !config.Addresses[0].IsValid() {
		return fmt.Errorf("%w: %s", eal.ErrUsage, synopsis)
	}
	root, err := os.OpenRoot(*dir) // so that no link leads out of it
	if err != nil {
		return err
	}
	defer root.Close()

	stack, err := sockets.Open(rt, config)
	if err != nil {
		return err
	}
	defer stack.Close()
	listener, err := stack.Listen("tcp", ":80")
	if err != nil {
		return err
	}
	fmt.Printf("serving %s on port 80 of %v\n", *dir, config.Addresses[0].Addr())
	server := &http.Server{Handler: http.FileServerFS(root.FS()), ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

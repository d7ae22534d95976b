// Tunnel carries the traffic of its first port to a peer behind its second, in VXLAN, Geneve, GRE,
// IP in IP, GTP-U or ESP.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/esp"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/tunnel"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // links the device models
	"github.com/gopmd/gopmd/telemetry"
)

const inside, outside = 0, 1 // the links

func main() {
	log.SetFlags(0)
	log.SetPrefix("tunnel: ")
	if err := eal.Main(os.Args[1:], run); err != nil {
		log.Print(err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	ports, err := host.OpenPorts(rt, ethdev.Config{})
	if err != nil {
		return err
	}
	if len(ports) != 2 {
		return fmt.Errorf("name two devices, the inside one first, and not %d\n%w: %s", len(ports), eal.ErrUsage, synopsis)
	}
	if o.Ethernet {
		if err := ports[inside].SetFilter(ethdev.Filter{Promiscuous: true}); err != nil {
			return err
		}
	}
	h, err := host.New(rt, ports, o.host)
	if err != nil {
		return err
	}
	defer report(rt)
	defer h.Close()
	if _, err := telemetry.Serve(rt, telemetry.Config{}); err != nil {
		log.Print("running without telemetry: ", err)
	}
	if !o.esp {
		endpoint, err := tunnel.New(rt, h, o.Config)
		if err != nil {
			return err
		}
		return serve(ctx, rt, h, o, endpoint.Tunnel(0), endpoint.Receive)
	}
	endpoint, err := openESP(rt, h, o)
	if err != nil {
		return err
	}
	return errors.Join(serve(ctx, rt, h, o, endpoint.Tunnel(0), endpoint.Receive), endpoint.Close())
}

func openESP(rt *eal.Runtime, h *host.Host, o options) (*esp.Endpoint, error) {
	out, err := cryptodev.ReadKeyFile(o.outKey)
	if err != nil {
		return nil, fmt.Errorf("--out-key: %w", err)
	}
	defer clear(out)
	in, err := cryptodev.ReadKeyFile(o.inKey)
	if err != nil {
		return nil, fmt.Errorf("--in-key: %w", err)
	}
	defer clear(in)
	device, err := cryptodev.Open(rt, append(cryptodev.Devices(rt), "crypto_soft0")[0], cryptodev.Config{Queues: h.Workers()})
	if err != nil {
		return nil, err
	}
	return esp.New(rt, h, device, esp.Config{
		Remote: o.Remote, Far: o.Far, ESN: o.esn, StateFile: o.state,
		Out: esp.SA{SPI: o.RemoteID, Key: out}, In: esp.SA{SPI: o.ID, Key: in},
	})
}

type sender interface {
	Send(*host.Worker, []mbuf.Buf)
}

// serve runs a plain or an encrypted tunnel. Nothing passes between the ports except through it.
func serve[T sender](ctx context.Context, rt *eal.Runtime, h *host.Host, o options, t T, receive func(*host.Worker, []mbuf.Buf, func(T, []mbuf.Buf)) []mbuf.Buf) error {
	notTunnelled, notInside := rt.DropReason("not_tunnelled"), rt.DropReason("not_for_inside")
	fmt.Printf("tunnelling to %v\n", o.Remote)
	return h.Run(ctx, func(w *host.Worker) error {
		deliver := func(_ T, inner []mbuf.Buf) {
			for i, b := range inner {
				if o.Ethernet {
					w.Transmit(inside, b)
				} else if link, routed := w.LinkTo(destination(b.Bytes())); !routed || link != inside {
					w.Drop(b, notInside)
					inner[i] = mbuf.Buf{}
				}
			}
			if !o.Ethernet {
				w.Forward(inner)
			}
		}
		for w.Running() {
			if o.Ethernet {
				t.Send(w, w.Frames(inside))
			} else {
				local, transit := w.Receive(inside)
				t.Send(w, transit)
				w.Refuse(local)
			}
			local, transit := w.Receive(outside)
			for _, b := range transit {
				w.Drop(b, notTunnelled)
			}
			w.Refuse(receive(w, local, deliver))
		}
		return nil
	})
}

func destination(frame packet.Ethernet) netip.Addr {
	if frame.Type() == packet.EtherTypeIPv4 {
		return packet.IPv4(frame.Payload()).Destination()
	}
	return packet.IPv6(frame.Payload()).Destination()
}

// report prints the drop reasons, which gopmd top shows while the tunnel runs.
func report(rt *eal.Runtime) {
	for _, reason := range rt.Counters() {
		if n := reason.Total(); n > 0 {
			fmt.Printf("dropped %d: %s\n", n, reason.Name())
		}
	}
}

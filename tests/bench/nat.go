package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/nat"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const natFlows = 100_000

func init() {
	for from, way := range []string{"outbound", "inbound"} {
		register(suite{
			name: "nat-" + way, order: 6, prepare: prepareNAT,
			rows:      []row{{title: "NAT of 100,000 established flows over memif, " + way, unit: "Mpps", against: "gopmd's l3fwd", wanted: "0.5x"}},
			ours:      single(func(l *lab) (float64, error) { return routedRate(l, natTraffic(from, true), ourNAT) }),
			reference: single(func(l *lab) (float64, error) { return routedRate(l, natTraffic(from, false), ourRouter) }),
		})
	}
	register(suite{
		name: "nat-scale", order: 7, rounds: 1,
		ours:      func(l *lab) ([]float64, error) { return openConnections(l, 10_000_000) },
		reference: func(l *lab) ([]float64, error) { return openConnections(l, 1_000_000) },
		rows: []row{
			{title: "NAT with ten million connections, time to open one", unit: "ns", against: "with one million", wanted: "1.5x", lowerIsBetter: true},
			{title: "NAT with ten million connections, memory for one", unit: "bytes", against: "with one million", wanted: "1.1x", lowerIsBetter: true},
		},
	})
}

func prepareNAT(l *lab) error {
	config := fmt.Appendf(nil, "address 0 %v/24\naddress 1 %v/24\nroute 0.0.0.0/0 via %v\n", routerAddr(0), routerAddr(1), routerAddr(1).Next())
	return errors.Join(buildExamples(l, "./examples/nat", "./examples/l3fwd"), os.WriteFile(filepath.Join(l.dir, "l3fwd.conf"), config, 0o600))
}

func ourNAT(l *lab, common []string) *exec.Cmd {
	return exec.Command(filepath.Join(l.dir, "nat"), append(common, "--",
		fmt.Sprintf("--inside=%v/24", routerAddr(0)), fmt.Sprintf("--outside=%v/24", routerAddr(1)), fmt.Sprint("--gateway=", routerAddr(1).Next()))...)
}

// nthAddress counts within the network first.0.0.0/8.
func nthAddress(first byte, n int) netip.Addr {
	return netip.AddrFrom4([4]byte{first, byte(n >> 16), byte(n >> 8), byte(n)})
}

// natTraffic is between one inside host and many servers, in another order than opened its flows.
func natTraffic(from int, translated bool) traffic {
	load, client, frame := traffic{ports: 2, from: from}, routerAddr(0).Next(), make([]byte, 64)
	seenAs := client
	if translated {
		load.hidden, seenAs = client, routerAddr(1)
	}
	for i := range natFlows {
		load.opening = append(load.opening, encodeProbe(frame, client, nthAddress(100, i), 0, 1))
		if server := nthAddress(100, i*7919%natFlows); from == 0 {
			load.probes = append(load.probes, encodeProbe(frame, client, server, 0, 1))
		} else {
			load.probes = append(load.probes, encodeProbe(frame, server, seenAs, 1, 0))
		}
	}
	return load
}

// openConnections has a NAT on null ports open so many, ten for each inside endpoint, and returns the
// nanoseconds and bytes of each. Making the NAT counts in both.
func openConnections(l *lab, count int) (_ []float64, err error) {
	rt, err := eal.Init(eal.Config{CPUs: l.cpus[1:], Devices: []string{"net_null0", "net_null1"}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	ports, err := host.OpenPorts(rt, ethdev.Config{})
	if err != nil {
		return nil, err
	}
	gateway := netip.MustParseAddr("198.18.255.254")
	config := host.Config{Router: true, Defragment: true, Routes: []host.Route{host.DefaultRoute(gateway)}, Addresses: []host.Address{{Prefix: netip.MustParsePrefix("10.0.0.1/8")}}}
	for i := range count/400_000 + 1 {
		config.Addresses = append(config.Addresses, host.Address{Link: 1, Prefix: netip.PrefixFrom(routerAddr(i), 16)})
	}
	h, err := host.New(rt, ports, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	before, errBefore := residentMiB()
	start := time.Now()
	translator, err := nat.New(rt, h, nat.Config{Outside: 1, Tracking: conntrack.Config{Connections: count}})
	if err != nil {
		return nil, err
	}
	err = h.Run(context.Background(), func(w *host.Worker) error {
		var burst [host.BurstSize]mbuf.Buf
		frame, mac := packet.Ethernet(make([]byte, 64)), ports[0].Info().MAC
		burst[0], _ = w.Cache().Alloc()
		w.Cache().Write(burst[0], packet.NeighbourMessage{SenderAddr: gateway, SenderMAC: gatewayMAC(1), TargetAddr: routerAddr(0)}.AppendFrame(nil))
		w.Input(1, burst[:1])
		for sent := 0; sent < count && w.Running(); w.MarkBusy() {
			bufs := burst[:w.Cache().AllocPackets(burst[:min(len(burst), count-sent)], 0, 0)]
			for _, b := range bufs {
				encodeProbe(frame, nthAddress(10, 2+sent/10), nthAddress(100, sent), 0, 1)
				frame.SetDestination(mac)
				w.Cache().Write(b, frame)
				sent++
			}
			local, transit := w.Input(0, bufs)
			w.Refuse(translator.Forward(w, local, transit))
		}
		return nil
	})
	elapsed := time.Since(start)
	after, errAfter := residentMiB()
	if translator.Connections() != count {
		err = errors.Join(err, fmt.Errorf("%d connections of %d were opened", translator.Connections(), count))
	}
	return []float64{float64(elapsed) / float64(count), (after - before) * (1 << 20) / float64(count)}, errors.Join(err, errBefore, errAfter)
}

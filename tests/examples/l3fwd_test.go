package examples

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestL3fwd(t *testing.T) {
	for _, c := range []struct {
		name, driver string
		queues       int
		options      string
	}{
		{"af_packet", "net_af_packet", 1, "--"},
		{"af_xdp", "net_af_xdp", min(2, runtime.NumCPU()), "--"},
		{"af_xdp with too few queues", "net_af_xdp", 1, "--"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := newRoutedLab(t, c.driver, c.queues, c.options)
			for _, f := range routedFamilies {
				t.Run(f.name, func(t *testing.T) {
					absent := l.ping(t, "-c1 "+f.absent)
					l.checkTraffic(t, f)
					l.checkErrors(t, f)
					absent.Expect(1, "From "+f.router, f.hostUnreachable)
				})
			}
			t.Run("link-local", func(t *testing.T) {
				l.ping(t, "-c1 2001:db8:4::2").Expect(0, "ttl=62")
				own := regexp.MustCompile(`from (fe80:\S+%eth)`).FindStringSubmatch(l.ping(t, "-c1 ff02::2%eth").Expect(0, "from fe80:").Stdout())
				l.ping(t, "-c1 "+own[1]).Expect(0)
				startTool(t, l.near, "iproute2", "ip", "-6", "neighbour").Expect(0, "router")
			})
			l.checkReloads(t)
			l.router.Stop().Expect(0, "dropped 2: no_route", "dropped 2: no_neighbour", ": time_exceeded", ": too_big", ": no_service")
			for _, n := range []*netlab.Namespace{l.near, l.far, l.narrow} {
				counters := startTool(t, n, "iproute2", "nstat", "--ignore", "--noupdate").Expect(0, "TcpInSegs").Stdout()
				if strings.Contains(counters, "CsumErrors") || strings.Contains(counters, "HdrErrors") {
					t.Errorf("Linux saw bad packets:\n%s", counters)
				}
			}
		})
	}
}

func (l *routedLab) checkTraffic(t *testing.T, f routedFamily) {
	// The first packets wait for the next hop's answer.
	l.ping(t, "-c3 -l3 -s1400 "+f.far).Expect(0, " 3 received", "ttl=62")
	l.ping(t, "-c1 "+f.next).Expect(0, "ttl=63")
	l.ping(t, "-c1 -s4000 "+f.far).Expect(0)
	l.ping(t, "-c1 -t1 -s1400 "+f.router).Expect(0, "ttl=64")
	l.ping(t, "-c1 "+f.routerBeyond).Expect(0, "from "+f.routerBeyond)
	for _, want := range [][]string{{f.router, f.next, f.far}, {f.routerBeyond}} {
		var hops []string
		output := startTool(t, l.near, "traceroute", "traceroute", "-n", "-q1", "-N1", "-w60", "-m4", want[len(want)-1]).Expect(0).Stdout()
		for _, line := range strings.Split(strings.TrimSpace(output), "\n")[1:] {
			hops = append(hops, strings.Fields(line)[1])
		}
		if !slices.Equal(hops, want) {
			t.Errorf("want the hops %v:\n%s", want, output)
		}
	}
	l.stream(t, l.far, f.far)
}

func (l *routedLab) checkErrors(t *testing.T, f routedFamily) {
	l.ping(t, "-c1 "+f.unrouted).Expect(1, "From "+f.router, f.netUnreachable)
	l.ping(t, "-c1 -t1 "+f.far).Expect(1, "From "+f.router, f.expired)
	if f.name == "IPv4" { // l3fwd makes the fragments
		l.ping(t, "-c1 -Mdont -s4000 "+f.narrow).Expect(0)
	}
	l.ping(t, "-c1 -Mdo -s1400 "+f.narrow).Expect(1, f.tooNarrow)

	// TCP must find the narrow link for itself, although its packets are large segments.
	version := "-" + f.name[len("IPv"):]
	startTool(t, l.near, "iproute2", "ip", version, "route", "flush", "cache").Expect(0)
	startTool(t, l.narrow, "iproute2", "ip", version, "route", "add", map[string]string{"-4": "192.0.2.2", "-6": "2001:db8::2"}[version],
		"via", map[string]string{"-4": "198.18.0.1", "-6": "fe80::1"}[version], "dev", "eth", "advmss", "1440").Expect(0)
	l.stream(t, l.narrow, f.narrow)
	startTool(t, l.near, "iproute2", "ip", "route", "get", f.narrow).Expect(0, "mtu 1300")
}

// numbered sends datagrams, some ahead of those received, until stop is closed. All must arrive in order.
func numbered(sender, receiver *net.UDPConn, stop <-chan struct{}) error {
	const ahead = 16
	datagram := make([]byte, 8)
	for n := uint64(0); ; n++ {
		if _, err := sender.Write(binary.BigEndian.AppendUint64(nil, n)); err != nil {
			return err
		}
		if n < ahead {
			continue
		}
		_ = receiver.SetDeadline(time.Now().Add(testenv.Patience))
		if _, err := receiver.Read(datagram); err != nil || binary.BigEndian.Uint64(datagram) != n-ahead {
			return fmt.Errorf("datagram %d is missing: got %x, %w", n-ahead, datagram, err)
		}
		select {
		case <-stop:
			return nil
		default:
		}
	}
}

func (l *routedLab) checkReloads(t *testing.T) {
	stop, results := make(chan struct{}), make(chan error, len(routedFamilies))
	for _, f := range routedFamilies {
		sender, receiver := l.datagrams(t, l.far, f.far)
		go func() { results <- numbered(sender, receiver, stop) }()
	}
	reload := func(config string) *testprog.Process {
		testenv.Must(t, os.WriteFile(l.file, []byte(config), 0o600))
		return l.router.Signal(syscall.SIGHUP)
	}
	for i := range 25 {
		reload(fmt.Sprintf("address 1 198.51.100.%d/24\n%s", 100+i, l.config)).AwaitCount("loaded", i+2)
	}
	reload("address 0 192.0.2.1/24\nroute 0.0.0.0/0 via 198.51.100.2\n").Await("l3fwd.conf:2: gateway").Await("stays in force")
	l.ping(t, "-c1 198.51.100.124").Expect(0, "ttl=64")
	close(stop)
	for range routedFamilies {
		testenv.Must(t, <-results)
	}
}

func TestL3fwdLoadsAFullTable(t *testing.T) {
	var config strings.Builder
	for i := range 1_000_000 {
		n := i * 7919 % 1_000_000
		fmt.Fprintf(&config, "route %d.%d.%d.0/24 via 192.0.2.%d\n", 16+n>>16, n>>8&255, n&255, 2+i%200)
	}
	for i := range 200_000 {
		fmt.Fprintf(&config, "route 2a00:%x:%x::/48 via 2001:db8::2\n", i/20, i%20*3000)
	}
	file := filepath.Join(t.TempDir(), "full.conf")
	testenv.Must(t, os.WriteFile(file, []byte(config.String()+"address 0 192.0.2.1/24\naddress 0 2001:db8::1/64"), 0o600))
	start(t, nil, "examples/l3fwd", lbWorkers(t, 2)+" --no-huge --no-telemetry --vdev net_ring0 -- --config", file).Await("2 addresses, 1200000 routes").Stop()
}

func TestL3fwdUsage(t *testing.T) {
	checkEndings(t, "examples/l3fwd", []ending{
		{"--no-huge --vdev net_ring0", 2, "--config FILE"},
		{"--no-huge --no-telemetry --vdev net_ring0 -- --config absent.conf", 1, "absent.conf: no such file"},
	})
}

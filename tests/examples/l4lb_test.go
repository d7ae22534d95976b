package examples

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

// lbLab is a client on the left of the balancer and back ends 2 to 4 on its
// right. Each back end echoes what it gets, after a byte with its number.
type lbLab struct {
	t             *testing.T
	line          netlab.Line
	outer, inner  string // formats of the hosts' addresses on each side
	config, ports string
	balancer      *testprog.Process
}

const lbGateway, lbService = 1, 100

func lbHost(format string, host int, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(fmt.Sprintf(format, host)), port)
}

func (l *lbLab) service() netip.AddrPort         { return lbHost(l.outer, lbService, 80) }
func (l *lbLab) backend(host int) netip.AddrPort { return lbHost(l.inner, host, uint16(8000+host)) }

func newLBLab(t *testing.T, outer, inner, bits, ports string) *lbLab {
	l := &lbLab{t: t, outer: outer, inner: inner, ports: ports, config: filepath.Join(t.TempDir(), "l4lb.conf")}
	l.line = netlab.Line{Left: netlab.ForTest(t), Middle: netlab.ForTest(t), Right: netlab.ForTest(t)}
	left, middle, right := l.line.Left, l.line.Middle, l.line.Right
	testenv.Must(t, middle.Silence(),
		netlab.Veth(netlab.End{In: left, Name: "eth"}, netlab.End{In: middle, Name: "left"}, netlab.VethOptions{}),
		netlab.Veth(netlab.End{In: right, Name: "eth"}, netlab.End{In: middle, Name: "right"}, netlab.VethOptions{}),
		left.AddAddress("eth", fmt.Sprintf(outer, 1)+bits))
	for host := 2; host <= 4; host++ {
		testenv.Must(t, right.AddAddress("eth", fmt.Sprintf(inner, host)+bits))
		testenv.Must(t, right.Do(func() error { return l.serve(host) }))
	}
	startTool(t, right, "iproute2", "ip", "route", "add", "default", "via", fmt.Sprintf(inner, lbGateway)).Expect(0)
	return l
}

func (l *lbLab) serve(host int) error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(l.backend(host)))
	if err != nil {
		return err
	}
	l.t.Cleanup(func() { listener.Close() })
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			go func() {
				defer c.Close()
				_, _ = io.Copy(c, io.MultiReader(bytes.NewReader([]byte{byte(host)}), c)) // the client checks
			}()
		}
	}()
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(l.backend(host)))
	if err != nil {
		return err
	}
	l.t.Cleanup(func() { socket.Close() })
	go func() {
		reply := []byte{byte(host), 1500: 0}
		for n, from, err := socket.ReadFrom(reply[1:]); err == nil; n, from, err = socket.ReadFrom(reply[1:]) {
			_, _ = socket.WriteTo(reply[:1+n], from) // the client checks
		}
	}()
	return nil
}

// list writes the file, and returns what the balancer says once that is in force.
func (l *lbLab) list(hosts ...int) string {
	text := fmt.Sprintf("service %v\ngateway "+l.inner+"\n", l.service(), lbGateway)
	var backends []netip.AddrPort
	for _, host := range hosts {
		text += fmt.Sprintln("backend", l.backend(host))
		backends = append(backends, l.backend(host))
	}
	testenv.Must(l.t, os.WriteFile(l.config, []byte(text), 0o600))
	return fmt.Sprint("over ", backends)
}

func (l *lbLab) start(options string, hosts ...int) {
	ready := l.list(hosts...)
	l.balancer = start(l.t, l.line.Middle, "examples/l4lb", "--no-huge --no-telemetry "+l.ports+" "+options, "--config", l.config).Await(ready)
}

func (l *lbLab) change(hosts ...int) {
	ready := l.list(hosts...)
	l.balancer.Signal(syscall.SIGHUP).Await(ready)
}

type lbClient struct {
	net.Conn
	backend int
}

func (l *lbLab) dial(network string) (c *lbClient) {
	l.t.Helper()
	c = new(lbClient)
	testenv.Must(l.t, l.line.Left.Do(func() (err error) {
		c.Conn, err = net.DialTimeout(network, l.service().String(), testenv.Patience)
		return err
	}))
	l.t.Cleanup(func() { c.Close() })
	return c
}

// connect makes TCP and UDP connections, each of which must spread over exactly these hosts.
func (l *lbLab) connect(hosts ...int) (clients []*lbClient) {
	l.t.Helper()
	for _, network := range []string{"tcp", "udp"} {
		fresh := make([]*lbClient, 48) // which leave one of three out once in 10^8 runs
		for i := range fresh {
			fresh[i] = l.dial(network)
		}
		l.exchange(100, fresh...)
		clients = append(clients, fresh...)
		shares := map[int]int{}
		for _, c := range fresh {
			shares[c.backend]++
		}
		for _, host := range hosts {
			if shares[host] == 0 || len(shares) != len(hosts) {
				l.t.Fatalf("%s went to %v, want all of %v", network, shares, hosts)
			}
		}
	}
	return clients
}

// exchange has n bytes echoed on each connection, by the same back end as before.
func (l *lbLab) exchange(n int, clients ...*lbClient) {
	l.t.Helper()
	sent := make([]byte, n)
	for i := range sent {
		sent[i] = byte(rand.Uint32())
	}
	// Few enough at once that no socket's buffer overflows with datagrams.
	for group := range slices.Chunk(clients, 24) {
		written := make(chan error, len(group))
		for _, c := range group {
			testenv.Must(l.t, c.SetDeadline(time.Now().Add(testenv.Patience)))
			go func() { _, err := c.Write(sent); written <- err }()
		}
		for _, c := range group {
			testenv.Must(l.t, c.expect(sent))
			testenv.Must(l.t, <-written)
		}
	}
}

func (c *lbClient) expect(sent []byte) error {
	_, isUDP := c.Conn.(*net.UDPConn)
	got := make([]byte, 1+len(sent))
	into := got
	if got[0] = byte(c.backend); !isUDP && c.backend != 0 { // TCP says its number once
		into = got[1:]
	}
	if _, err := io.ReadFull(c, into); err != nil {
		return err
	}
	if !bytes.Equal(got[1:], sent) || c.backend != 0 && c.backend != int(got[0]) {
		return fmt.Errorf("%v was on back end %d and is on %d, or its bytes changed", c.LocalAddr(), c.backend, got[0])
	}
	c.backend = int(got[0])
	return nil
}

// lbWorkers returns the option for n workers, or fewer if there are not the CPUs.
func lbWorkers(t *testing.T, n int) string {
	var allowed unix.CPUSet
	testenv.Must(t, unix.SchedGetaffinity(0, &allowed))
	var cpus []string
	for id := 0; len(cpus) < min(n, allowed.Count()); id++ {
		if allowed.IsSet(id) {
			cpus = append(cpus, fmt.Sprint(id))
		}
	}
	return "-l " + strings.Join(cpus, ",")
}

const lbPacketPorts = "--vdev net_af_packet0,iface=left --vdev net_af_packet1,iface=right"

func TestL4lb(t *testing.T) {
	for name, c := range map[string]struct{ outer, inner, bits, ports, options string }{
		"IPv4":   {"192.0.2.%d", "198.51.100.%d", "/24", lbPacketPorts, lbWorkers(t, 2) + " --"},
		"IPv6":   {"2001:db8::%d", "2001:db8:1::%d", "/64", lbPacketPorts, lbWorkers(t, 1) + " --"},
		"AF_XDP": {"192.0.2.%d", "198.51.100.%d", "/24", "--vdev net_af_xdp0,iface=left --vdev net_af_xdp1,iface=right", lbWorkers(t, 1) + " --"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLBLab(t, c.outer, c.inner, c.bits, c.ports)
			l.start(c.options, 2, 3)
			clients := l.connect(2, 3)
			l.change(2, 3, 4)
			l.exchange(1000, clients...)
			clients = append(clients, l.connect(2, 3, 4)...)
			l.change(3, 4)
			l.exchange(1000, clients...)
			l.exchange(4<<20, clients[0]) // in large segments

			l.list(2, 2)
			l.balancer.Signal(syscall.SIGHUP).Await("line 4")
			latest := l.connect(3, 4)
			l.exchange(1000, clients...)
			if output := l.balancer.Stop().Output(); strings.Contains(output, ": 0 connections") {
				t.Errorf("a worker had no connections:\n%s", output)
			}
			if name != "AF_XDP" { // Linux frees its queues only some time later
				l.start(c.options, 4, 3)
				l.exchange(1000, latest...)
			}
		})
	}
}

func TestL4lbWithAFullTable(t *testing.T) {
	l := newLBLab(t, "192.0.2.%d", "198.51.100.%d", "/24", lbPacketPorts)
	l.start(lbWorkers(t, 1)+" -- --connections 1", 2)
	first := l.dial("tcp")
	l.exchange(100, first)
	_, err := l.dial("udp").Write([]byte("one too many"))
	testenv.Must(t, err)
	l.exchange(100, first)
	l.balancer.Stop().Expect(0, " 1 connections", " 1 table full")
}

func TestL4lbUsage(t *testing.T) {
	sample := " -- --config " + filepath.Join(testenv.ModuleRoot(), "examples/l4lb/l4lb.conf")
	const one, two = "--no-huge --no-telemetry --vdev net_null0", "--no-huge --no-telemetry --vdev net_null0 --vdev net_null1"
	checkEndings(t, "examples/l4lb", []ending{
		{two, 2, "--config FILE"},
		{one + sample, 2, "name two ports"},
		{two + sample + " --connections 999999999", 2, "--connections: "},
		{two + " -- --config absent.conf", 1, "absent.conf: no such file"},
	})
}

func TestL4lbOnPortsWithOneQueue(t *testing.T) {
	l := newLBLab(t, "192.0.2.%d", "198.51.100.%d", "/24", "--vdev net_af_xdp0,iface=left --vdev net_af_xdp1,iface=right")
	l.start(lbWorkers(t, 2)+" --", 2)
	l.exchange(100, l.dial("tcp"))
	l.balancer.Stop().Expect(0, "worker 0: 1 connections")
}

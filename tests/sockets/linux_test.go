//go:build amd64 || arm64

package sockets_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/sockets"
)

// linuxPeer returns a Linux host with the left addresses, and a silent namespace whose "port" leads to it.
func linuxPeer(t *testing.T) (linux, ours *netlab.Namespace) {
	linux, ours = netlab.ForTest(t), netlab.ForTest(t)
	testenv.Must(t, ours.Silence(), netlab.Veth(netlab.End{In: linux, Name: "eth"}, netlab.End{In: ours, Name: "port"}, netlab.VethOptions{}),
		linux.AddAddress("eth", "192.0.2.1/24", "2001:db8::1/64"))
	return linux, ours
}

func openOn(t *testing.T, ours *netlab.Namespace, gateways ...netip.Addr) (*eal.Runtime, *sockets.Stack) {
	rt := newRuntime(t)
	var port *ethdev.Port
	testenv.Must(t, ours.Do(func() (err error) {
		port, err = ethdev.Open(rt, "net_af_packet0,iface=port", ethdev.Config{ExtraBuffers: host.ExtraBuffers})
		return err
	}))
	return rt, open(t, rt, port, rightAddresses, gateways...)
}

func dialFrom(t *testing.T, linux *netlab.Namespace, network, address string) (c net.Conn) {
	testenv.Must(t, linux.Do(func() (err error) {
		c, err = net.DialTimeout(network, address, testenv.Patience)
		return err
	}))
	t.Cleanup(func() { _ = c.Close() })
	testenv.Must(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
	return c
}

func curl(t *testing.T, linux *netlab.Namespace, args ...string) string {
	t.Helper()
	output, err := netlab.RunTool(t, linux, "curl", "curl", append([]string{"-q", "-gsS", "--noproxy", "*", "--max-time", "60"}, args...)...)
	if err != nil {
		t.Fatalf("curl: %v\n%.200s", err, output)
	}
	return output
}

func TestLinuxPeer(t *testing.T) {
	for name, settings := range map[string][]string{"offloads": {"tx", "on"}, "checksums verified": {"tx", "off"}} {
		t.Run(name, func(t *testing.T) {
			linux, ours := linuxPeer(t)
			testenv.Must(t, second(netlab.RunTool(t, linux, "ethtool", "ethtool", append([]string{"-K", "eth"}, settings...)...)),
				second(netlab.RunTool(t, ours, "ethtool", "ethtool", append([]string{"-K", "port"}, settings...)...)))
			testenv.Must(t, linux.WithLink("eth", func(link netlink.Link) error { return linux.Netlink.LinkSetGSOMaxSize(link, 180_000) })) // BIG TCP, in IPv6
			rt, s := openOn(t, ours)
			l, udp := listen(t, s, ":80"), listenUDP(t, s, ":7")
			for _, server := range rightHosts {
				client, accepted := dialFrom(t, linux, "tcp", server+":80"), accept(t, l)
				transfer(t, client, accepted, 8<<20)
				transfer(t, accepted, client, 8<<20)
				asker := dialFrom(t, linux, "udp", server+":7")
				for _, length := range []int{0, 33, 1452, 9001} {
					echoOnce(t, asker, udp, length)
				}
			}
			if n := rt.DropReason("bad_checksum").Total(); n != 0 {
				t.Errorf("%d checksums were found bad", n)
			}
		})
	}
}

func TestALargeUDPPacketIsSeveralDatagrams(t *testing.T) {
	linux, ours := linuxPeer(t)
	_, s := openOn(t, ours)
	server, client := listenUDP(t, s, ":7"), dialFrom(t, linux, "udp", "192.0.2.2:7").(*net.UDPConn)
	raw, err := client.SyscallConn()
	testenv.Must(t, err)
	testenv.Must(t, raw.Control(func(fd uintptr) { testenv.Must(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, 3)) }))
	testenv.Must(t, second(client.Write([]byte("onetwo3"))))
	for _, want := range []string{"one", "two", "3"} {
		got := make([]byte, 9)
		if n, err := server.Read(got); err != nil || string(got[:n]) != want {
			t.Errorf("got %q, want %q: %v", got[:n], want, err)
		}
	}
}

// The second connection starts when the host knows the path's MTU, and TCP does not.
func TestANarrowPathBehindAGateway(t *testing.T) {
	router, ours := linuxPeer(t)
	far := netlab.ForTest(t)
	testenv.Must(t, netlab.Veth(netlab.End{In: router, Name: "narrow"}, netlab.End{In: far, Name: "eth"}, netlab.VethOptions{MTU: 1300}),
		router.AddAddress("narrow", "198.51.100.1/24"), far.AddAddress("eth", "198.51.100.2/24"), router.Sysctl("ipv4/ip_forward", "1"),
		second(netlab.RunTool(t, far, "iproute2", "ip", "route", "add", "default", "via", "198.51.100.1", "advmss", "1460")))
	_, s := openOn(t, ours, netip.MustParseAddr("192.0.2.1"))
	l := listen(t, s, ":80")
	for range 2 {
		client := dialFrom(t, far, "tcp", "192.0.2.2:80")
		transfer(t, accept(t, l), client, 1<<20)
	}
}

func TestAFailedPortEndsTheSockets(t *testing.T) {
	_, ours := linuxPeer(t)
	_, s := openOn(t, ours)
	l := listen(t, s, ":80").(*sockets.TCPListener)
	testenv.Must(t, l.SetDeadline(time.Now().Add(testenv.Patience)), ours.Delete("port"))
	wantOpError(t, second(l.Accept()), "accept", net.ErrClosed)
	testenv.WantError(t, s.Close(), "port")
}

func TestCurlOverTLS(t *testing.T) {
	linux, ours := linuxPeer(t)
	_, s := openOn(t, ours)
	body := fmt.Sprintf("%x", noise(1<<20))
	server := &httptest.Server{Listener: listen(t, s, ":443"), EnableHTTP2: true, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, body)
	})}}
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	testenv.Must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	for _, address := range rightHosts { // the certificate is for example.com
		if got := curl(t, linux, "--cacert", authority, "--connect-to", "::"+address+":443", "https://example.com/"); got != body {
			t.Errorf("%d bytes came from %s for %d, and differ", len(got), address, len(body))
		}
	}
}

// Both of iperf3's ends are Linux's, and the stack relays their connections.
func TestIperf3ThroughAProxy(t *testing.T) {
	iperf3 := testenv.Program(t, "iperf3", "iperf3")
	linux, ours := linuxPeer(t)
	_, s := openOn(t, ours)
	testprog.Start(t, linux, exec.Command(iperf3, "--server", "--one-off", "--forceflush")).Await("listening")
	l := listen(t, s, ":5201")
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // iperf3 reports a failure
		_ = to.Close()
	}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			if server, err := s.Dial("tcp", "192.0.2.1:5201"); err == nil {
				go relay(server, client)
				go relay(client, server)
			}
		}
	}()
	testprog.Start(t, linux, exec.Command(iperf3, "--client", "192.0.2.2", "--bytes=32M", "--parallel=2")).Expect(0, "receiver", "iperf Done")
}

func TestWebExample(t *testing.T) {
	testenv.Slow(t, "builds a program")
	linux, ours := linuxPeer(t)
	web, dir, page := testprog.Build(t, "examples/web"), t.TempDir(), fmt.Sprintf("%x", noise(1<<20))
	secret := filepath.Join(t.TempDir(), "secret")
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "page"), []byte(page), 0o600), os.WriteFile(secret, []byte("hidden"), 0o600), os.Symlink(secret, filepath.Join(dir, "link")))
	testprog.Start(t, ours, exec.Command(web, "--", "--dir", dir)).Expect(2, "--address CIDR")
	testprog.Start(t, ours, exec.Command(web, "--", "--dir", dir, "--address=192.0.2.2/24")).Expect(2, "--vdev")

	server := testprog.Start(t, ours, exec.Command(web, "--no-huge", "--vdev", "net_af_packet0,iface=port", "--", "--address", "192.0.2.2/24", "--dir", dir)).Await("serving")
	if curl(t, linux, "http://192.0.2.2/page") != page {
		t.Error("the page differs")
	}
	if curl(t, linux, "http://192.0.2.2/link") == "hidden" {
		t.Error("a link led out of the folder")
	}
	testenv.Eventually(t, "the idle server to sleep", func() bool {
		before, errBefore := netlab.CPUTime(server.Cmd.Process)
		time.Sleep(time.Second)
		after, errAfter := netlab.CPUTime(server.Cmd.Process)
		testenv.Must(t, errBefore, errAfter)
		return after-before < 10*time.Millisecond
	})
	server.Stop()
}

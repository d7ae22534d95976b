package nics

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

var wireMAC = packet.MAC{2, 0, 0, 0, 0, 0xfe}

// trafficScript pings the far host, and copies a file to it and back over IPv4, a VLAN and IPv6.
// The far host checks every checksum itself. The arguments are the near interface and its MTU.
const trafficScript = `
address() {
	$1 ip link set $2 mtu %[2]d up
	$1 ip link add link $2 name tagged up type vlan id 7
	$1 ip address replace 198.51.100.$3/24 dev $2
	$1 ip address replace 203.0.113.$3/24 dev tagged
	$1 ip address replace 2001:db8::$3/64 dev $2 nodad
}
address near %[1]s 1
address far far0 2
far ip neighbour flush all
busybox ping -c 1 -w 100 198.51.100.2 >/dev/null || timeout 100 sh -c 'until busybox ping -c 1 -W 1 198.51.100.2; do sleep 0.1; done'
for size in 1 1472 $((%[2]d - 28)); do
	for _ in 1 2 3; do busybox ping -c 1 -W 60 -s $size 198.51.100.2; done # a series gives its last reply only a second
done
head -c 300000 /dev/urandom >sent
ip netns exec far busybox nc -ll -p 9000 -e busybox cat & echoing=$!
until far grep -q :2328 /proc/net/tcp6; do sleep 0.1; done
for mtu in %[2]d 1500; do
	ip link set %[1]s mtu $mtu || grep -qx $mtu /sys/class/net/%[1]s/mtu # iavf may report an error and yet change it
	far ip link set far0 mtu $mtu
	timeout 100 sh -c 'until busybox ping -c 1 -W 1 198.51.100.2; do sleep 0.1; done' >/dev/null
	for to in 198.51.100.2 203.0.113.2 2001:db8::2; do timeout 200 busybox nc $to 9000 <sent | cmp - sent; done
done
kill $echoing
for host in near far; do
	[ $($host nstat -asz TcpInCsumErrors IpInHdrErrors | grep -cE 'Errors +0 ') = 2 ]
	$host ip link delete tagged
done
ip address flush %[1]s; far ip link set far0 down`

// checkTraffic joins an adapter to the far host, and has Linux use it through an interface.
func (m *machine) checkTraffic(t *testing.T, n nic, name string) {
	t.Helper()
	done := make(chan struct{})
	var relay sync.WaitGroup
	defer relay.Wait()
	defer close(done)
	relay.Go(func() {
		for {
			for _, frame := range n.Collect() {
				m.far.Inject(frame)
			}
			for _, frame := range m.far.Collect() {
				n.Inject(frame)
			}
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
	m.run(t, trafficScript, name, n.mtu)
}

// checkLinux passes traffic through the kernel driver that has the adapter, and returns its interface.
func (m *machine) checkLinux(t *testing.T, n nic) (name string) {
	t.Helper()
	name = strings.TrimSpace(m.run(t, "timeout 100 sh -c 'until ls /sys/bus/pci/devices/%s/net 2>/dev/null | grep .; do sleep 0.1; done'", n.address))
	m.checkTraffic(t, n, name)
	m.checkKernelLog(t)
	return name
}

func (m *machine) checkKernelLog(t *testing.T) {
	t.Helper()
	log := m.run(t, "dmesg --color=never --level=emerg,alert,crit,err,warn")
	if complaint := regexp.MustCompile(`.*(hw csum failure|WARNING|Call Trace|NETDEV WATCHDOG).*`).FindString(log); complaint != "" {
		t.Errorf("the kernel says %q:\n%s", complaint, log)
	}
}

// checkLinuxThroughGopmd has gopmd forward between the adapter and a TAP interface, whose
// packets need checksums and segmentation. keys is "" or starts with a comma.
func (m *machine) checkLinuxThroughGopmd(t *testing.T, n nic, keys string) {
	t.Helper()
	stop := m.start(t, fmt.Sprintf("gopmd fwd -l 0 -a %s%s --vdev net_tap0,iface=tap0 -- --idle=sleep --stats-period=0 --max-pkt-len=%d", n.address, keys, n.mtu+18))
	defer func() { wantCleanExit(t, stop()) }()
	m.run(t, "until ip link show tap0 2>/dev/null | grep -q 'mtu %d'; do [ ! -e status ]; sleep 0.2; done; ip link set tap0 address %v", n.mtu, n.mac)
	m.checkTraffic(t, n, "tap0")
}

func wantCleanExit(t *testing.T, output string) {
	t.Helper()
	if t.Failed() || !strings.HasSuffix(output, "exit status 0\n") {
		t.Errorf("gopmd said:\n%s", output)
	}
}

// checkGopmd has gopmd swap addresses on so many queues. The guest needs "./cmd/gopmd" in Programs.
func (m *machine) checkGopmd(t *testing.T, n nic, keys string, queues int) {
	t.Helper()
	stop := m.start(t, fmt.Sprintf("gopmd fwd -l 0 -a %s%s -- --stats-period=0 %s", n.address, keys, macswapOptions(n, queues)))
	defer func() { wantCleanExit(t, stop()) }()
	m.checkMACSwap(t, n)
}

func macswapOptions(n nic, queues int) string {
	return fmt.Sprintf("--forward-mode=macswap --port-topology=loop --rxq=%d --txq=%[1]d --max-pkt-len=%d", queues, n.mtu+18)
}

// checkDPDK has testpmd of version "22.11" or "24.11" swap addresses, and returns its output.
// Every queue must get frames. options are added to testpmd's own.
func (m *machine) checkDPDK(t *testing.T, n nic, version, keys string, queues int, options string) (output string) {
	t.Helper()
	const libraries = "/dpdk/usr/lib/x86_64-linux-gnu"
	program := libraries + "/ld-linux-x86-64.so.2 --library-path " + libraries + " /dpdk/usr/bin/dpdk-testpmd -d " + libraries + "/dpdk/pmds-25.0"
	if version == "22.11" {
		program = testenv.Program(t, "dpdk-testpmd", "dpdk-dev")
	} else if _, err := os.Stat(newDPDKTree()); err != nil {
		testenv.Missing(t, "DPDK 24.11 is missing: run .ci/fetch-dpdk")
	}
	if n.mtu > 1500 {
		options = "--enable-scatter --tx-offloads=0x8000 " + options // chained buffers
	}
	stop := m.start(t, fmt.Sprintf("%s --lcores=0@0,1@0 --in-memory --no-telemetry -m 96 -a %s%s -- --total-num-mbufs=16384 %s %s",
		program, n.address, keys, macswapOptions(n, queues), options))
	defer func() {
		output = stop()
		if busy := len(regexp.MustCompile(`Forward Stats for RX Port=.*\n +RX-packets: [1-9]`).FindAllString(output, -1)); t.Failed() || queues > 1 && busy != queues {
			t.Errorf("%d of %d queues got frames, and testpmd said:\n%s", busy, queues, output)
		}
	}()
	m.checkMACSwap(t, n)
	return ""
}

// datagram returns a frame with a flow and contents of its own.
func datagram(to packet.MAC, size int, serial uint16) []byte {
	from, host := netip.AddrFrom4([4]byte{198, 18, byte(serial >> 8), byte(serial)}), netip.MustParseAddr("192.0.2.1")
	frame := make([]byte, size)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: wireMAC, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: from, Destination: host, Protocol: packet.ProtocolUDP, TTL: 64}))
	payload, random := udp.Encode(packet.UDPFields{SourcePort: serial, DestinationPort: 9}), rand.New(rand.NewPCG(uint64(serial), 1))
	for i := range payload {
		payload[i] = byte(random.Uint32())
	}
	udp.FillChecksum(from, host)
	return frame
}

// checkMACSwap waits for the program that start ran to forward, and requires that 1,200 frames
// of all sizes come back intact, with their addresses swapped.
func (m *machine) checkMACSwap(t *testing.T, n nic) {
	t.Helper()
	const rounds, burst = 30, 40
	probe := datagram(n.mac, 60, 0)
	returned := func() [][]byte {
		return slices.DeleteFunc(n.Collect(), func(f []byte) bool { return packet.MAC(f) != wireMAC })
	}
	n.Collect()
	for deadline := time.Now().Add(4 * testenv.Patience); len(returned()) == 0; time.Sleep(time.Second) {
		if m.run(t, "[ ! -e status ] # the program has ended"); !n.Inject(probe) || time.Now().After(deadline) {
			t.Fatal("no frame came back")
		}
	}
	for round := range rounds {
		var want, got [][]byte
		for i := range burst {
			serial := 1 + round*burst + i
			frame := datagram(n.mac, 60+serial*37%[]int{100, 1455, n.mtu - 45}[round%3], uint16(serial))
			n.Inject(frame)
			packet.Ethernet(frame).SwapAddresses()
			want = append(want, frame)
		}
		for deadline := time.Now().Add(testenv.Patience); len(got) < burst; time.Sleep(time.Millisecond) {
			got = append(got, slices.DeleteFunc(returned(), func(f []byte) bool { return bytes.Equal(f[12:], probe[12:]) })...)
			if time.Now().After(deadline) {
				t.Fatalf("round %d: %d of %d frames came back", round, len(got), burst)
			}
		}
		slices.SortFunc(want, bytes.Compare) // queues overtake each other
		slices.SortFunc(got, bytes.Compare)
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("round %d: the frames came back changed", round)
		}
	}
}

// compareTraces compares the sets of lines that describe two drivers' commands. explained gives the
// reason for each difference, under a pattern for "only NAME: LINE" or "only gopmd: LINE". The test
// fails on a difference without a reason, and on a reason without a difference.
func compareTraces(t *testing.T, name string, theirs, ours []string, explained map[string]string) {
	t.Helper()
	if len(theirs) == 0 || len(ours) == 0 {
		t.Fatalf("%s sent %d commands, and gopmd %d", name, len(theirs), len(ours))
	}
	unused := maps.Clone(explained)
	only := func(who string, lines, others []string) {
		for _, line := range slices.Compact(slices.Sorted(slices.Values(lines))) {
			difference, known := "only "+who+": "+line, slices.Contains(others, line)
			for pattern := range explained {
				if !slices.Contains(others, line) && regexp.MustCompile("^(?:"+pattern+")").MatchString(difference) {
					known = true
					delete(unused, pattern)
				}
			}
			if !known {
				t.Errorf("do as %s does, or explain: %s", name, difference)
			}
		}
	}
	only(name, theirs, ours)
	only("gopmd", ours, theirs)
	for pattern := range unused {
		t.Errorf("this difference from %s is gone: %s", name, pattern)
	}
}

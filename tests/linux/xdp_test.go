package linux_test

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afxdp"
)

var afXDP = crossing{name: "af_xdp", devices: []string{"net_af_xdp0,iface=left", "net_af_xdp1,iface=right"}}

func init() {
	crossings = append(crossings, afXDP)
	variants = append(variants,
		crossing{name: "af_xdp with queues", devices: afXDP.devices, args: []string{"--rxq=2", "--txq=2"}, veth: netlab.VethOptions{Queues: 2}},
		crossing{name: "af_xdp on more queues than the port has", devices: afXDP.devices, veth: netlab.VethOptions{Queues: 4}},
		crossing{name: "af_xdp with jumbo frames", devices: afXDP.devices, veth: netlab.VethOptions{MTU: 9000}},
		crossing{name: "af_xdp beside af_packet", devices: []string{afXDP.devices[0], afPacket.devices[1]}})
}

func linkAttrs(t *testing.T, n *netlab.Namespace, name string) *netlink.LinkAttrs {
	link, err := n.Netlink.LinkByName(name)
	testenv.Must(t, err)
	return link.Attrs()
}

func TestXDPFilterLeavesTheRestToLinux(t *testing.T) {
	line := netlab.LineForTest(t, netlab.VethOptions{})
	const middle, taken, left = "192.0.2.3", 9000, 9001
	testenv.Must(t, line.Middle.AddAddress("left", middle+"/24"))
	f := startForwarder(t, line.Middle, []string{"net_af_xdp0,iface=left,filter_proto=udp,filter_port=9000"},
		"--forward-mode=rxonly", "--idle=sleep")
	f.awaitSleep(t)
	testenv.Eventually(t, "the program is attached", func() bool { return linkAttrs(t, line.Middle, "left").Xdp.Attached })
	netlab.CheckPing(t, line.Left, middle)

	// exchange returns what Linux's socket on a port gets first.
	exchange := func(port int, datagrams ...[]byte) []byte {
		from, to := udpPair(t, line.Left, line.Middle, middle, port)
		defer from.Close()
		defer to.Close()
		for _, data := range datagrams {
			_, err := from.Write(data)
			testenv.Must(t, err)
		}
		testenv.Must(t, to.SetDeadline(time.Now().Add(testenv.Patience)))
		got := make([]byte, 8000)
		n, err := to.Read(got)
		testenv.Must(t, err)
		return got[:n]
	}
	small, fragmented := []byte("small"), bytes.Repeat([]byte("large"), 1000)
	if got := exchange(taken, small, small, fragmented); !bytes.Equal(got, fragmented) {
		t.Errorf("on the filter's port Linux got %.20q; want only the fragmented datagram", got)
	}
	if got := exchange(left, small); !bytes.Equal(got, small) {
		t.Errorf("on another port Linux got %q", got)
	}
	f.awaitSleep(t)
	if port := f.report(t)[0]; port.RxPackets != 2 {
		t.Errorf("the port should have the two small datagrams: %+v", port)
	}
}

func TestXDPLeavesNothingWhenKilled(t *testing.T) {
	line := netlab.LineForTest(t, netlab.VethOptions{})
	cmd := fwdCommand(t, afXDP.devices, "--idle=sleep")
	victim, err := line.Middle.Start(cmd)
	testenv.Must(t, err)
	defer victim.Stop() //nolint:errcheck // it is killed
	netlab.CheckPing(t, line.Left, netlab.RightIPv4)
	if a := linkAttrs(t, line.Middle, "left"); !a.Xdp.Attached || a.Promisc == 0 {
		t.Fatalf("while running, the program is %+v and promiscuity %d", a.Xdp, a.Promisc)
	}
	testenv.Must(t, cmd.Process.Kill())
	<-victim.Done()
	for _, name := range []string{"left", "right"} {
		testenv.Eventually(t, name+" is as it was", func() bool {
			a := linkAttrs(t, line.Middle, name)
			return !a.Xdp.Attached && a.Promisc == 0
		})
	}
	startForwarder(t, line.Middle, afXDP.devices, "--idle=sleep")
	netlab.CheckPing(t, line.Left, netlab.RightIPv4)
	netlab.CheckTCP(t, line, netlab.RightIPv4)
}

func TestXDPAgainstDPDK(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	rt := porttest.Runtime(t)
	testpmd.Run(t, testpmd.Options{
		CPU: rt.Config().CPUs[0], Huge: true, EAL: []string{"--vdev", "net_af_xdp0,iface=b"},
		Args:  []string{"--forward-mode=macswap", "--port-topology=loop"},
		Start: func(cmd *exec.Cmd) error { return n.Do(cmd.Start) },
	})
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	testenv.Must(t, err)
	open := func(name string) (port *ethdev.Port, err error) {
		err = n.Do(func() error {
			port, err = afxdp.Open(rt, afxdp.Options{Interface: name}, ethdev.Config{Pool: pool})
			return err
		})
		return port, err
	}
	port, err := open("a")
	testenv.Must(t, err)
	cache := pooltest.Cache(t, pool)
	rx, errRx := port.LeaseRx(0, cache)
	tx, errTx := port.LeaseTx(0, cache)
	testenv.Must(t, errRx, errTx)
	defer rx.Release()
	defer tx.Release()

	ours, theirs := []byte{2, 0, 0, 0, 0, 1}, []byte{2, 0, 0, 0, 0, 2}
	body := func(i int) []byte {
		return append([]byte{0x88, 0xb5}, bytes.Repeat([]byte{byte(i), byte(i >> 8)}, 23+i%728)...)
	}
	const burst, total = 100, 5000
	for first := 0; first < total; first += burst {
		bufs := make([]mbuf.Buf, burst)
		for i := range bufs {
			bufs[i] = pooltest.Packet(t, cache, slices.Concat(theirs, ours, body(first+i)))
		}
		tx.SendOrDrop(bufs)
		got := 0
		testenv.Eventually(t, "the burst comes back", func() bool {
			got += rx.Receive(bufs[got:])
			return got == burst
		})
		for i, b := range bufs {
			if data := pooltest.Bytes(b); !bytes.Equal(data, slices.Concat(ours, theirs, body(first+i))) {
				t.Fatalf("frame %d came back as %.40x", first+i, data)
			}
		}
		cache.Free(bufs...)
	}
	if _, err := open("b"); err == nil || !strings.Contains(err.Error(), "queue is in use") {
		t.Errorf("opening DPDK's queue: %v", err)
	}
}

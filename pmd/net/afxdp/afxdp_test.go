package afxdp

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/netdev"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/steer"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

func TestForwardingKeepsTheBuffer(t *testing.T) {
	for name, policy := range map[string]hugepage.Policy{"Hugepages": hugepage.Require, "BasePages": hugepage.Never} {
		t.Run(name, func(t *testing.T) {
			if policy == hugepage.Require {
				testenv.Hugepages(t, 16)
			}
			l := labIn(t, netlab.SilentPair(t, netlab.VethOptions{}), policy)
			l.addPair("c", "d")
			a, b, c, d := l.open("a", ethdev.Config{}), l.open("b", ethdev.Config{}), l.open("c", ethdev.Config{}), l.open("d", ethdev.Config{})
			l.must(l.net.WaitRunning("c"), l.net.WaitRunning("d"))
			for i := range uint32(1000) {
				want := frame(60+int(i), int(i))
				a.send(0, want)
				buf := b.receive(0)
				offset := uint64(buf.Addr() - l.pool.Block().Addr())
				room, headroom := xsk.Split(b.device().sockets[0].Rx.At(i).Addr)
				c.tx[0].SendOrDrop([]mbuf.Buf{buf})
				if sent := c.device().sockets[0].Tx.At(i).Addr; uint64(room+headroom) != offset || sent != offset {
					t.Fatalf("the kernel wrote at %#x and read at %#x; the packet is at %#x", room+headroom, sent, offset)
				}
				d.expect(0, want)
			}
		})
	}
}

func TestJumboFramesWithAnyRoom(t *testing.T) {
	for _, config := range []mbuf.PoolConfig{{}, {DataRoom: 2048, Headroom: -1}, {DataRoom: 4100}, {DataRoom: 10000}} {
		l := newLab(t, netlab.VethOptions{MTU: 9000})
		config.Size = 512
		pool := l.newPool(config)
		a, b := l.open("a", ethdev.Config{Pool: pool}), l.open("b", ethdev.Config{Pool: pool})
		for _, length := range []int{1792, 1793, 1920, 1921, 3840, 3841, 4096, 4097, 9014} {
			want := frame(length, length)
			a.send(0, want)
			b.tx[0].SendOrDrop([]mbuf.Buf{b.receive(0)})
			a.expect(0, want)
		}
	}
}

func TestLargeBurstLeavesInOneSend(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	a, b := l.open("a", ethdev.Config{}), l.open("b", ethdev.Config{})
	// This is the budget of kernels that lack the option.
	if err := unix.SetsockoptInt(a.device().sockets[0].FD, unix.SOL_XDP, unix.XDP_MAX_TX_SKB_BUDGET, kernelBatch); err != unix.ENOPROTOOPT {
		l.must(err)
	}
	var frames [][]byte
	for i := range 200 {
		frames = append(frames, frame(60, i))
	}
	a.send(0, frames...)
	b.expect(0, frames...)
}

func TestCompletionsOutOfOrder(t *testing.T) {
	pool := pooltest.New(t, mbuf.PoolConfig{})
	cache := pooltest.Cache(t, pool)
	f := newFlights(4)
	for range 3 { // laps
		f.depart(10, mbuf.Buf{}, 0) // a chain, whose first piece the next packet shares
		f.depart(20, pooltest.Packet(t, cache, nil), 60)
		f.depart(10, pooltest.Packet(t, cache, nil), 60)
		for _, step := range []struct {
			addr uint64
			held int
		}{{20, 2}, {99, 2}, {10, 1}, {10, 0}} {
			f.land(step.addr)
			f.freeLanded(cache)
			if held := pool.Size() - pool.Available(); held != step.held {
				t.Fatalf("after %d, %d packets are held; want %d", step.addr, held, step.held)
			}
		}
	}
}

func TestFallbackIsLogged(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	l.open("a", ethdev.Config{})
	testenv.WantText(t, l.log.String(), `"native":true`, "using copy mode")

	l.must(l.net.WithLink("lo", setMTU(l, 1500)))
	_, err := l.try("lo,mode=drv", ethdev.Config{})
	testenv.WantError(t, err, `"lo"`, "refuses native mode", "mode=skb")
	l.log.Reset()
	lo := l.open("lo", ethdev.Config{})
	testenv.WantText(t, l.log.String(), "using the slower generic mode", `"native":false`)
	lo.send(0, frame(60, 1))
	lo.expect(0, frame(60, 1))
}

// A tap has native mode but not zero-copy mode, and only binding shows that.
func TestZeroCopyFallsBack(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	netlab.NeedTap(t)
	l.must(l.net.Do(func() error {
		tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "tap"}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true}
		if err := netlink.LinkAdd(tap); err != nil {
			return err
		}
		t.Cleanup(func() { tap.Fds[0].Close() })
		l.must(l.net.SetUp("tap", true))
		port := l.open("tap", ethdev.Config{})
		testenv.WantText(t, l.log.String(), `"native":true`, `"cause":"operation not supported","message":"using copy mode"`)
		_, err := tap.Fds[0].Write(frame(60, 1))
		l.must(err)
		port.expect(0, frame(60, 1))
		return nil
	}))
}

func TestCoalescingEndsWithThePort(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 3})
	deferred := func() (n int) {
		l.must(l.net.Do(func() error {
			pollers, err := netdev.Pollers(l.attrs("a").Index)
			for _, poller := range pollers {
				if poller.Deferred {
					n++
				}
			}
			return err
		}))
		return n
	}
	var config ethdev.Config
	check := func(keys string, want int) {
		a := l.open(keys, config)
		if log := l.log.String(); strings.Contains(log, "not coalescing") && !strings.Contains(log, "GRO") {
			t.Skip("needs Linux 6.13: " + log)
		}
		during := deferred()
		if a.close(); during != want || deferred() != 0 {
			t.Errorf("%s: %d pollers deferred, and %d after closing; want %d and 0", keys, during, deferred(), want)
		}
	}
	check("a", 3)
	check("a,coalesce_usecs=0", 0)
	check("a,filter_proto=udp", 0) // Linux's frames must not be held
	check("a,queue_count=2", 0)
	check("a,queue_count=3", 3)
	check("a,filter_proto=udp,coalesce_usecs=50", 3)
	config.Isolated = true
	check("a", 0)
	config.Isolated = false
	first := l.open("a", config)
	joined := l.open("a,start_queue=1", ethdev.Config{Isolated: true})
	if n := deferred(); n != 0 {
		t.Errorf("%d pollers stay deferred after an isolated port has joined", n)
	}
	joined.close()
	first.close()
	l.must(l.net.Run(exec.Command(testenv.Program(t, "ethtool", "ethtool"), "-K", "a", "gro", "on")))
	check("a", 0)
}

func TestKernelDropsAreMissed(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	a, b := l.open("a", ethdev.Config{}), l.open("b", ethdev.Config{})
	for range 300 {
		a.send(0, frame(60, 0))
	}
	testenv.Eventually(t, "all that the ring cannot hold is missed", func() bool { return b.Stats().RxMissed == 300-a.Stats().TxDropped-256 })
}

// A veth has no zero-copy mode, but frees its queues in the same way.
func TestCloseAwaitsTheQueueWhenProbing(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	a := l.open("a", ethdev.Config{})
	s := a.device().sockets[0]
	l.must(l.net.Do(func() (err error) {
		s.probe, err = xsk.NewProbe()
		return err
	}))
	holder, err := unix.FcntlInt(uintptr(s.FD), unix.F_DUPFD_CLOEXEC, 0)
	l.must(err)
	whileHeld := make(chan int, 1)
	time.AfterFunc(200*time.Millisecond, func() {
		whileHeld <- l.pool.Available()
		unix.Close(holder)
	})
	a.close()
	if held, after := <-whileHeld, l.pool.Available(); held != l.pool.Size()-256 || after != l.pool.Size() {
		t.Errorf("%d buffers were free while the queue was bound, and %d after", held, after)
	}
}

func TestOwnMap(t *testing.T) {
	t.Parallel() // it waits for a program to go
	l := newLab(t, netlab.VethOptions{Queues: 2})
	newMap := func(kind ebpf.MapType, entries uint32) *ebpf.Map {
		m, err := ebpf.NewMap(&ebpf.MapSpec{Type: kind, KeySize: 4, ValueSize: 4, MaxEntries: entries})
		l.must(err)
		t.Cleanup(func() { m.Close() })
		return m
	}
	sockets := newMap(ebpf.XSKMap, 2)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: steer.Program(steer.Config{Sockets: sockets.FD(), Filter: steer.Filter{EtherTypes: []steer.Range{{First: 0x88b5, Last: 0x88b5}}}})})
	l.must(err)
	defer program.Close()
	var attached link.Link
	l.must(l.net.Do(func() (err error) {
		attached, err = link.AttachXDP(link.XDPOptions{Program: program, Interface: l.attrs("b").Index})
		return err
	}))
	defer attached.Close()

	a := l.open("a", ethdev.Config{Queues: 2})
	check := func(b *end) {
		other := bytes.Replace(frame(60, 0), []byte{0x88, 0xb5}, []byte{0x88, 0xb6}, 1)
		a.send(1, other, frame(60, 1))
		b.expect(0, frame(60, 1))
		if b.close(); !l.attrs("b").Xdp.Attached {
			t.Error("closing the port removed the user's program")
		}
	}
	check(l.lease(l.tryTyped(Options{Interface: "b", StartQueue: 1, Map: sockets})))

	_, err = l.try("b", ethdev.Config{})
	testenv.WantError(t, err, `"b"`, "another XDP program", "dp_path")
	_, err = l.tryTyped(Options{Interface: "b", Map: newMap(ebpf.Array, 2)})
	testenv.WantError(t, err, "BPF_MAP_TYPE_XSKMAP")
	_, err = l.tryTyped(Options{Interface: "b", StartQueue: 1, Map: newMap(ebpf.XSKMap, 1)})
	testenv.WantError(t, err, "no slot for queue 1")

	dir := t.TempDir()
	var port *ethdev.Port
	onOwnThread(func() { // whose mounts end with it
		if err = unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return
		}
		if err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return
		}
		if err = unix.Mount("bpf", dir, "bpf", 0, ""); err != nil {
			return
		}
		if err = sockets.Pin(filepath.Join(dir, "map")); err == nil {
			port, err = l.try("b,start_queue=1,use_pinned_map=1,dp_path="+filepath.Join(dir, "map"), ethdev.Config{})
		}
	})
	check(l.lease(port, err))
}

// onOwnThread calls f on a thread that ends afterwards.
func onOwnThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // which would stay
			defer runtime.UnlockOSThread()
			onOwnThread(f)
			return
		}
		f()
	}()
	<-done
}

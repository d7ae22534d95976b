package afxdp

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// served returns the interface's queues on which a port has a socket.
func (l *lab) served(port *end) (n int) {
	d := port.device()
	d.shared.Lock()
	defer d.shared.Unlock()
	return len(d.sockets) + len(d.extras)
}

func (l *lab) ethtool(args ...string) {
	l.Helper()
	l.must(l.net.Run(exec.Command(testenv.Program(l, "ethtool", "ethtool"), args...)))
}

func TestAllQueuesAreServed(t *testing.T) {
	const queues = maxDirect + 2 // so that some of a's have stages
	l := newLab(t, netlab.VethOptions{Queues: queues, MTU: 9000})
	pool := l.newPool(mbuf.PoolConfig{Size: 1024})
	a, b := l.open("a", ethdev.Config{Pool: pool, RxQueues: 1, TxQueues: queues, Depth: 32}), l.open("b,busy_budget=16", ethdev.Config{RxQueues: 3, TxQueues: 1})
	if strings.Contains(l.log.String(), "does not serve") {
		t.Error(l.log.String())
	}
	if budget, err := unix.GetsockoptInt(b.device().sockets[0].FD, unix.SOL_SOCKET, unix.SO_PREFER_BUSY_POLL); budget != 1 {
		t.Errorf("busy polling is off: %v", err)
	}
	var bytes uint64
	for i := range 300 * queues { // several laps of each ring
		want := frame(60+i*7%8955, i)
		a.send(i%queues, want)
		b.expect(i%queues%3, want)
		bytes += uint64(len(want))
	}
	if s := a.Stats(); s.TxPackets != 300*queues || s.TxBytes != bytes || s.TxDropped != 0 {
		t.Errorf("%d bytes were sent: %+v", bytes, s)
	}

	// Any of a queue's sockets wakes its sleeper.
	in := b.device().sockets[0].inbox()
	fd, ready := in.Arm(nil)
	a.send(6, frame(60, 0))
	testenv.Eventually(t, "the descriptor is readable", func() bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n == 1 && !ready
	})
}

// For each socket the kernel keeps a record of every chunk of its UMEM.
func TestKernelMemoryIsLinear(t *testing.T) {
	chunks := func(queues int) (n int) {
		l := newLab(t, netlab.VethOptions{Queues: queues})
		a := l.open("a", ethdev.Config{Pool: l.newPool(mbuf.PoolConfig{Size: 256 * queues}), Queues: queues})
		d := a.device()
		for _, s := range d.sockets {
			if s.stage == nil {
				n += d.memory.size / d.memory.chunk
			} else {
				n += len(s.stage.bytes) / d.memory.chunk
			}
		}
		return n
	}
	if few, many := chunks(8), chunks(32); many > 5*few {
		t.Errorf("%d records for 8 queues, and %d for 32", few, many)
	}
}

func TestNewQueuesAreServed(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 4})
	l.ethtool("-L", "a", "tx", "1")
	l.ethtool("-L", "b", "rx", "1")
	b := l.open("b", ethdev.Config{})
	l.ethtool("-L", "b", "rx", "4")
	l.ethtool("-L", "a", "tx", "4")
	testenv.Eventually(t, "there is a socket on each queue", func() bool { return l.served(b) == 4 })
	a := l.open("a", ethdev.Config{Queues: 4})
	for queue := range 4 {
		a.send(queue, frame(60, queue))
		b.expect(0, frame(60, queue))
	}
}

func TestKeysSelectQueues(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 4})
	for keys, want := range map[string]int{"": 4, ",start_queue=0": 1, ",start_queue=2": 1, ",queue_count=3": 3, ",start_queue=2,queue_count=9": 2} {
		l.log.Reset()
		a := l.open("a"+keys, ethdev.Config{})
		if log := l.log.String(); l.served(a) != want || strings.Contains(log, fmt.Sprintf(`"served":%d`, want)) != (want < 4) {
			t.Errorf("%q: %d queues are served; want %d\n%s", keys, l.served(a), want, log)
		}
		a.close()
	}
}

func TestPortsShareAnInterface(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 3})
	a, first := l.open("a", ethdev.Config{Queues: 3}), l.open("b", ethdev.Config{})
	second := l.open("b,start_queue=1", ethdev.Config{})
	_, err := l.try("b,start_queue=2,filter_proto=udp", ethdev.Config{})
	testenv.WantError(t, err, `"b"`, "same mode and filter")
	reaches := func(ports ...*end) {
		t.Helper()
		for queue, port := range ports {
			a.send(queue, frame(60, queue))
			port.expect(0, frame(60, queue))
		}
	}
	reaches(first, second, first)
	second.close()
	testenv.Eventually(t, "the queue goes back", func() bool { return l.served(first) == 3 })
	reaches(first, first, first)
	first.close()

	second = l.open("b,start_queue=1", ethdev.Config{})
	first = l.open("b", ethdev.Config{})
	reaches(first, second, first)
	first.close()
	a.send(1, frame(60, 1))
	second.expect(0, frame(60, 1))
	if second.close(); l.attrs("b").Xdp.Attached || len(eal.Shared[commons](l.rt).programs) != 1 {
		t.Error("the program outlives its last port")
	}
}

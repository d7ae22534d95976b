package ethdevtest

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// flaw is one mistake that a driver might make.
type flaw string

const modelDepth = 256

// model is a loopback device that copies. It is right but for its flaw.
type model struct {
	flaw  flaw
	port  uint16
	mtu   int
	mac   packet.MAC
	event int
	leaks *leaks

	mu         sync.Mutex
	frames     [modelDepth][]byte
	head, tail int
	visible    int // up to where the receiver may read
	wedged     bool
}

// leaks is what flawed models leave for the test to clear away.
type leaks struct {
	fds     []int
	over    chan struct{}
	garbage []byte
}

func openModel(t *testing.T, f flaw) Harness {
	left := &leaks{over: make(chan struct{})}
	t.Cleanup(func() {
		close(left.over)
		for _, fd := range left.fds {
			unix.Close(fd)
		}
	})
	return Harness{Queues: 2, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
		port, err := ethdev.NewPort(rt, "net_model", "", config, func(s ethdev.Setup) (ethdev.Backend, error) {
			m := &model{flaw: f, port: s.Port, mtu: 1500, mac: packet.RandomMAC(), leaks: left}
			for i := range m.frames {
				m.frames[i] = make([]byte, 0, 2048)
			}
			var err error
			m.event, err = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
			return m, err
		})
		if err != nil {
			t.Fatal(err)
		}
		return port, port
	}}
}

func (m *model) Info() ethdev.Info {
	info := ethdev.Info{MTU: m.mtu, MaxMTU: 9000, MAC: m.mac, PacketTypes: m.flaw == "forgets types", Timestamps: m.flaw == "forgets timestamps"}
	info.OfLinux = m.flaw == "forgets its address"
	info.Offloads = map[flaw]mbuf.Offload{
		"forgets checksums":  mbuf.OffloadChecksum,
		"forgets to segment": mbuf.OffloadChecksum | mbuf.OffloadSegmentation,
		"forgets tags":       mbuf.OffloadVLAN,
	}[m.flaw]
	return info
}

func (m *model) SetMTU(mtu int) error {
	if m.flaw != "ignores SetMTU" {
		m.mtu = mtu
	}
	return nil
}

func (m *model) SetMAC(mac packet.MAC) error {
	m.mac = mac
	return nil
}

func (m *model) SetFilter(f ethdev.Filter) (exact bool, err error) {
	return m.flaw == "overrates its filter" || f.Promiscuous && len(f.VLANs) == 0, nil
}

func (m *model) SetLinkUp(bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wedged = m.flaw == "stays down"
	return nil
}

func (m *model) Link() ethdev.Link            { return ethdev.Link{Up: true} }
func (m *model) Receiver(int) ethdev.Receiver { return m }

func (m *model) Sender(queue int) ethdev.Sender {
	if queue > 0 && m.flaw == "has one real queue" {
		return &model{flaw: "drops when full", tail: modelDepth}
	}
	return m
}

func (m *model) Stop() error {
	if m.flaw == "fails to stop" {
		return unix.EBUSY
	}
	return nil
}

func (m *model) Close() error {
	switch m.flaw {
	case "leaks a descriptor":
		m.leaks.fds = append(m.leaks.fds, m.event)
		return nil
	case "leaks a goroutine":
		go func() { <-m.leaks.over }()
	}
	return unix.Close(m.event)
}

func (m *model) Arm(*ethdev.Queue) (fd int, ready bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.event, m.head < m.visible
}

func (m *model) Disarm(*ethdev.Queue) {
	if m.flaw != "never disarms" {
		eventfd.FD(m.event).Clear()
	}
}

func (m *model) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.tail
	for ; n < len(bufs) && (m.tail-m.head < modelDepth || m.flaw == "drops when full"); n++ {
		if m.tail-m.head < modelDepth && (m.flaw != "loses jumbo frames" || bufs[n].Len() <= 2048) {
			m.store(bufs[n])
		}
		if (m.flaw != "leaks a buffer" || m.tail != 1) && (m.flaw != "leaks other pools' buffers" || bufs[n].Headroom() > 0) {
			q.Cache().Free(bufs[n])
		}
	}
	if m.flaw == "reorders" && m.tail-before > 1 {
		a, b := &m.frames[before%modelDepth], &m.frames[(before+1)%modelDepth]
		*a, *b = *b, *a
	}
	if m.visible = m.tail; m.flaw == "holds the last burst" {
		m.visible = before
	}
	if n > 0 && m.head == before && m.flaw != "never wakes" {
		eventfd.FD(m.event).Signal()
	}
	return n
}

func (m *model) store(b mbuf.Buf) {
	if m.flaw == "forgets to segment" {
		packet.FinishChecksum(b)
	}
	frame := slices.Grow(m.frames[m.tail%modelDepth][:0], b.Len())[:b.Len()]
	b.CopyTo(frame, 0)
	switch m.flaw {
	case "ignores chains":
		frame = frame[:len(b.Bytes())]
	case "truncates":
		frame = frame[:min(len(frame), 2048)]
	case "pads":
		frame = frame[:max(len(frame), minFrame)]
	case "corrupts after 16 bits":
		frame[len(frame)-1] ^= byte(m.tail >> 16)
	case "writes to clones":
		b.Bytes()[0]++
	case "allocates":
		m.leaks.garbage = pooltest.Bytes(b)
	}
	m.frames[m.tail%modelDepth] = frame
	m.tail++
}

func (m *model) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.flaw == "blocks" {
		time.Sleep(time.Millisecond)
	}
	for ; n < len(bufs) && m.head < m.visible && !m.wedged; m.head++ {
		frame := m.frames[m.head%modelDepth]
		b, ok := q.Cache().Alloc()
		if !ok || !q.Cache().Write(b, frame) {
			if q.Cache().Free(b); m.flaw != "starves in silence" {
				q.Count(ethdev.RxNoBuffer, 1)
			}
			m.wedged = m.flaw == "never recovers"
			break
		}
		if m.flaw != "forgets the port" {
			b.SetPort(m.port)
		}
		bufs[n] = b
		n, bytes = n+1, bytes+len(frame)
	}
	if m.flaw == "counts the FCS" {
		bytes += 4 * n
	}
	return n, bytes
}

// witness records a check's failures instead of failing the test.
type witness struct {
	testing.TB
	failures []string
}

func (w *witness) Failed() bool { return len(w.failures) > 0 }
func (w *witness) FailNow()     { runtime.Goexit() }

func (w *witness) Errorf(format string, args ...any) {
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *witness) Fatalf(format string, args ...any) { w.Errorf(format, args...); w.FailNow() }
func (w *witness) Fatal(args ...any)                 { w.Fatalf("%s", fmt.Sprint(args...)) }

func TestSoundDriverPasses(t *testing.T) { Run(t, openModel(t, "")) }

func TestHarnessExcuses(t *testing.T) {
	pads, loses := openModel(t, "pads"), openModel(t, "drops when full")
	pads.Pads, loses.Window = true, modelDepth
	configured := false
	pads.Configure = func(testing.TB, *eal.Config) { configured = true }
	named("FrameSizes").runOn(t, pads)
	named("Overload").runOn(t, loses)
	named("BurstsOf512").runOn(t, loses)
	if !configured {
		t.Error("Configure was not called")
	}
}

func named(name string) check {
	return checks[slices.IndexFunc(checks, func(c check) bool { return c.name == name })]
}

func TestBrokenDriversFail(t *testing.T) {
	cases := []struct {
		flaw        flaw
		check, want string
		waits       bool // the check fails by running out of patience
	}{
		{"forgets the port", "BurstsOf1", "with Port 65535", false},
		{"leaks a buffer", "BurstsOf1", "1 buffers did not return", false},
		{"corrupts after 16 bits", "BurstsOf33", "differs", false},
		{"reorders", "BurstsOf512", "differs", false},
		{"truncates", "FrameSizes", "got 2048 bytes", false},
		{"pads", "FrameSizes", "got 60 bytes", false},
		{"loses jumbo frames", "FrameSizes", "neither delivered nor counted", true},
		{"ignores SetMTU", "MTU", "after SetMTU(1300)", false},
		{"holds the last burst", "LoneBurst", "lone burst", true},
		{"blocks", "EmptyPoll", "blocks", true},
		{"drops when full", "Overload", "were lost", false},
		{"counts the FCS", "Counters", "after traffic", false},
		{"ignores chains", "Chains", "got 14 bytes", false},
		{"writes to clones", "Clones", "differs", false},
		{"leaks other pools' buffers", "OtherPool", "did not return", false},
		{"has one real queue", "Queues", "over 2 queues", true},
		{"forgets checksums", "Offloads", "differs at byte 40", false},
		{"forgets to segment", "Offloads", "1 frames arrived, want 10", true},
		{"forgets tags", "Offloads", "differs at byte 12", false},
		{"ignores its rules", "Rules", "counts are wrong", true},
		{"is not isolated", "Isolation", "received a frame", false},
		{"starves in silence", "PoolExhaustion", "was not counted", true},
		{"never recovers", "PoolExhaustion", "does not recover", true},
		{"never wakes", "Sleeper", "must sleep and then be woken", true},
		{"never disarms", "Sleeper", "must sleep and then be woken", true},
		{"allocates", "NoAllocation", "pooltest.Bytes allocated", false},
		{"overrates its filter", "Filters", "should pass the frames", false},
		{"forgets types", "Metadata", "has type unknown", false},
		{"forgets timestamps", "Metadata", "has the timestamp 0", false},
		{"stays down", "LinkControl", "after the link has been down", true},
		{"forgets its address", "Restart", "a restart changed", false},
		{"has one real queue", "Restart", "nothing arrives from queue 1", true},
		{"leaks a descriptor", "Reopen", "descriptors went", true},
		{"leaks a goroutine", "Reopen", "descriptors went", true},
		{"leaks a buffer", "CloseWithFramesInFlight", "did not return", false},
		{"fails to stop", "CloseUnderTraffic", "closing under traffic", false},
	}
	covered := map[string]bool{}
	for _, c := range cases {
		covered[c.check] = true
		t.Run(c.check+"/"+string(c.flaw), func(t *testing.T) {
			if testing.Short() && c.flaw == "corrupts after 16 bits" {
				t.Skip("a short run sends too few frames")
			}
			var failures []string
			// On a busy machine a short patience may run out at the wrong step.
			for patience := 100 * time.Millisecond; patience < 10*time.Second; patience *= 4 {
				h, w := openModel(t, c.flaw), &witness{TB: t}
				if c.waits {
					h.patience = patience
				}
				var wg sync.WaitGroup
				wg.Go(func() { named(c.check).runOn(w, h) })
				wg.Wait()
				if failures = w.failures; len(failures) > 0 && strings.Contains(failures[0], c.want) {
					return
				}
			}
			t.Errorf("the check reported %q, want %q", failures, c.want)
		})
	}
	for _, c := range checks {
		if !covered[c.name] {
			t.Errorf("no broken driver shows that %s can fail", c.name)
		}
	}
}

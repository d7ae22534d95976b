package esp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/hostpair"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

const espAt = packet.EthernetLen + packet.IPv4Len

var sample = hostpair.Datagram("10.0.0.1", "10.1.0.1", 101, 0, true)

type rig struct {
	*hostpair.Pair
	t         testing.TB
	configs   [2]Config
	devices   [2]*cryptodev.Device
	near, far *Endpoint
}

func newRig(t testing.TB, esn bool) *rig {
	one, two, folder := SA{256, pooltest.Noise(1, 20)}, SA{257, pooltest.Noise(2, 36)}, t.TempDir()
	r := &rig{Pair: hostpair.New(t), t: t, configs: [2]Config{
		{Remote: hostpair.B[0], Out: one, In: two, ESN: esn, StateFile: filepath.Join(folder, "a")},
		{Remote: hostpair.A[0], Out: two, In: one, ESN: esn, StateFile: filepath.Join(folder, "b"), Far: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}},
	}}
	for i := range r.devices {
		var err error
		r.devices[i], err = softcrypto.Open(r.Runtime, softcrypto.Options{}, cryptodev.Config{Depth: 16})
		testenv.Must(t, err)
	}
	r.start()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) start() {
	var errs [2]error
	r.near, errs[0] = New(r.Runtime, r.A, r.devices[0], r.configs[0])
	r.far, errs[1] = New(r.Runtime, r.B, r.devices[1], r.configs[1])
	testenv.Must(r.t, errs[:]...)
}

func (r *rig) stop() { testenv.Must(r.t, r.near.Close(), r.far.Close()) }

func (r *rig) seal(frames ...[]byte) (sealed [][]byte) {
	r.Run(func(a, b *host.Worker) {
		r.near.Tunnel(0).Send(a, hostpair.Burst(a, frames...))
		sealed = hostpair.Take(b, hostpair.Cross(a, b))
	})
	return sealed
}

func (r *rig) open(sealed ...[]byte) (frames [][]byte) {
	r.Run(func(_, b *host.Worker) {
		b.Refuse(r.far.Receive(b, hostpair.Burst(b, sealed...), func(_ *Tunnel, bufs []mbuf.Buf) { frames = append(frames, hostpair.Take(b, bufs)...) }))
	})
	return frames
}

// expect requires that so many of the packets pass, and that the others are dropped for a reason.
func (r *rig) expect(what string, passed int, reason string, sealed ...[]byte) {
	r.t.Helper()
	got := r.open(sealed...)
	if len(got) != passed || passed > 0 && !bytes.Equal(got[0][espAt:], sample[espAt:]) {
		r.t.Errorf("%s: got %x, want %d packets", what, got, passed)
	}
	r.WantDrops(what, reason, len(sealed)-passed)
}

func sequenceOf(frame []byte) uint32 { return binary.BigEndian.Uint32(frame[espAt+4:]) }
func ivOf(frame []byte) uint64       { return binary.BigEndian.Uint64(frame[espAt+ivAt:]) }

func TestOnlyAuthenticFreshPacketsPass(t *testing.T) {
	r := newRig(t, false)
	sealed := r.seal(slices.Repeat([][]byte{sample}, 40)...)
	if bytes.Contains(sealed[0], sample[espAt:espAt+16]) || sequenceOf(sealed[0]) != 1 {
		t.Errorf("the first packet is %x", sealed[0])
	}
	for at, reason := range map[int]string{espAt - 5: "tunnel_unknown", espAt: "tunnel_unknown", espAt + 4: "esp_auth_failed", espAt + ivAt: "esp_auth_failed", espAt + 30: "esp_auth_failed", len(sealed[0]) - 1: "esp_auth_failed"} {
		changed := slices.Clone(sealed[0])
		changed[at] ^= 0x40
		r.expect(fmt.Sprint("byte ", at), 0, reason, changed)
	}
	r.expect("out of order, after a forged high number", 39, "", sealed[1:]...)
	r.expect("twice in a burst", 1, "esp_replayed", sealed[0], sealed[0])
	r.expect("again", 0, "esp_replayed", sealed...)
	r.expect("another network", 0, "tunnel_wrong_network", r.seal(hostpair.Datagram("10.9.0.1", "10.1.0.1", 100, 0, true))...)
}

func TestEverySizeFitsOrIsRefused(t *testing.T) {
	r := newRig(t, false)
	for size := 1440; size <= 1446; size++ {
		frame := hostpair.Datagram("10.0.0.1", "10.1.0.1", size, 0, true)
		if got := r.open(r.seal(frame)...); len(got) != 1 || !bytes.Equal(got[0][espAt:], frame[espAt:]) {
			t.Errorf("%d bytes did not cross", size)
		}
	}
	r.Run(func(a, b *host.Worker) {
		r.near.Tunnel(0).Send(a, hostpair.Burst(a, hostpair.Datagram("10.0.0.1", "10.1.0.1", 1447, 0, true)))
		a.Running()
		if got := hostpair.Take(b, b.Frames(0)); len(got) != 1 || packet.ICMP(got[0][espAt:]).Sequence() != 1446 {
			t.Errorf("got %x, want an MTU of 1446", got)
		}
	})
}

func TestRestartRepeatsNothing(t *testing.T) {
	r := newRig(t, false)
	path := r.configs[0].StateFile
	first := r.seal(sample, sample)
	r.expect("first run", 2, "", first...)
	crashed, err := os.ReadFile(path)
	testenv.Must(t, err)
	_, err = New(r.Runtime, r.A, r.devices[0], r.configs[0])
	testenv.WantError(t, err, "other program")

	last := first[1]
	for _, c := range []struct {
		name     string
		meddle   func() error
		sequence uint32 // at least
	}{
		{"a clean stop", func() error { return nil }, 3},
		{"a crash", func() error { return os.WriteFile(path, crashed, 0o600) }, reservation + 1},
		{"a clock that is behind", func() error {
			s, _ := parseState(string(crashed))
			s.sent, s.iv = 2*reservation, 1<<63
			binary.BigEndian.PutUint64(last[espAt+ivAt:], s.iv)
			return os.WriteFile(path, s.text(), 0o600)
		}, 2*reservation + 1},
	} {
		r.stop()
		testenv.Must(t, c.meddle())
		r.start()
		r.expect(c.name, 0, "esp_replayed", first...)
		next := r.seal(sample)[0]
		if r.expect(c.name, 1, "", next); sequenceOf(next) < c.sequence || ivOf(next) <= ivOf(last) {
			t.Errorf("after %s: number %d, and IV %#x after %#x", c.name, sequenceOf(next), ivOf(next), ivOf(last))
		}
		last = next
	}
	r.stop()
	testenv.Must(t, os.Remove(path))
	r.start()
	if next := r.seal(sample)[0]; ivOf(next) <= ivOf(first[1]) {
		t.Errorf("without the file, IV %#x follows %#x", ivOf(next), ivOf(first[1]))
	}
}

func TestEndOf32Bits(t *testing.T) {
	for esn, passed := range map[bool]int{false: 2, true: 4} {
		r := newRig(t, esn)
		r.stop()
		sa := r.configs[0].Out.fingerprint()
		for _, c := range r.configs {
			testenv.Must(t, os.WriteFile(c.StateFile, state{outSA: sa, sent: math.MaxUint32 - 2, inSA: sa, received: math.MaxUint32 - 2}.text(), 0o600))
		}
		r.start()
		sealed := r.seal(sample, sample, sample, sample)
		r.WantDrops("sending", "esp_key_exhausted", 4-passed)
		slices.Reverse(sealed)
		for _, frame := range sealed {
			r.expect("receiving", 1, "", frame)
		}
	}
}

func TestWorkersTakeOnlyNumbersThatAreSavedAndTheirOwn(t *testing.T) {
	var c counters
	path := filepath.Join(t.TempDir(), "state")
	testenv.Must(t, c.open(Config{StateFile: path}, zerolog.Nop()))
	var taken [4][][2]uint64
	var workers sync.WaitGroup
	for i := range taken {
		workers.Go(func() {
			for total := 0; total < reservation; {
				if first, n := c.take(100_000); n > 0 {
					taken[i], total = append(taken[i], [2]uint64{first, uint64(n)}), total+n
				}
			}
		})
	}
	workers.Wait()
	next := uint64(1)
	for _, run := range slices.SortedFunc(slices.Values(slices.Concat(taken[:]...)), func(a, b [2]uint64) int { return slices.Compare(a[:], b[:]) }) {
		if run[0] != next {
			t.Fatalf("%d follows %d", run[0], next-1)
		}
		next += run[1]
	}
	testenv.Eventually(t, "the file covers what was taken", func() bool {
		text, _ := os.ReadFile(path)
		s, ok := parseState(string(text))
		return ok && s.sent >= next-1
	})
	testenv.Must(t, c.close())
	if _, n := c.take(1); n != 0 {
		t.Error("a number was granted beyond the file's")
	}
}

func TestWindowMatchesASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	top, seen := uint64(math.MaxUint32-100_000), map[uint64]bool{}
	w := window{top: top}
	for range 200_000 {
		n := top - windowSize - 50 + random.Uint64N(windowSize+100)
		if random.IntN(2000) == 0 {
			n += random.Uint64N(3 * windowSize)
		}
		inside := n+windowSize > top
		if inside && w.extend(uint32(n)) != n || w.accept(n) != (inside && !seen[n]) {
			t.Fatalf("wrong about %d at %d", n, top)
		}
		top, seen[n] = max(top, n), true
	}
}

func TestNoAllocations(t *testing.T) {
	r := newRig(t, true)
	r.Run(func(a, b *host.Worker) {
		frame, delivered := hostpair.Datagram("10.0.0.1", "10.1.0.1", 3000, 0, false), 0
		allocations := testing.AllocsPerRun(100, func() {
			buf, _ := a.Cache().Alloc()
			a.Cache().Write(buf, frame)
			r.near.Tunnel(0).Send(a, []mbuf.Buf{buf})
			r.far.Receive(b, hostpair.Cross(a, b), func(_ *Tunnel, bufs []mbuf.Buf) { delivered += len(bufs); b.Cache().Free(bufs...) })
		})
		if allocations != 0 || delivered != 303 {
			t.Errorf("%v allocations, and %d packets", allocations, delivered)
		}
	})
}

func TestUnpinnedWorker(t *testing.T) {
	r := newRig(t, false)
	passed := 0
	sealed := r.seal(sample, sample)
	testenv.Must(t, r.B.RunUnpinned(t.Context(), func(w *host.Worker) error {
		for _, frame := range sealed {
			r.far.Receive(w, hostpair.Burst(w, frame), func(_ *Tunnel, bufs []mbuf.Buf) { passed += len(hostpair.Take(w, bufs)) })
		}
		return nil
	}))
	if passed != 2 {
		t.Errorf("%d packets passed", passed)
	}
}

func TestClosedDeviceSendsNothing(t *testing.T) {
	r := newRig(t, false)
	testenv.Must(t, r.devices[0].Close())
	if sealed := r.seal(sample); len(sealed) != 0 {
		t.Errorf("sent %x", sealed)
	}
	r.WantDrops("sending", "esp_device_error", 1)
}

func TestBadConfigurations(t *testing.T) {
	r := newRig(t, false)
	other := filepath.Join(t.TempDir(), "other")
	testenv.Must(t, os.WriteFile(other, []byte("precious\n"), 0o600))
	for want, change := range map[string]func(*Config){
		"at least 256":     func(c *Config) { c.In.SPI = 255 },
		"has 16 bytes":     func(c *Config) { c.Out.Key = c.Out.Key[:16] },
		"used twice":       func(c *Config) { c.In.Key = c.Out.Key },
		"need a StateFile": func(c *Config) { c.StateFile = "" },
		"another kind":     func(c *Config) { c.StateFile = other },
		"is writable":      func(c *Config) { c.StateFile = other + "/state" },
	} {
		c := r.configs[0]
		change(&c)
		_, err := New(r.Runtime, r.A, r.devices[0], c)
		testenv.WantError(t, err, want)
	}
	testenv.WantText(t, fmt.Sprintf("%+v", r.configs[0]), "Key:[20-byte key]")
}

// FuzzReceive offers its input as an ESP packet, which must not pass, and as the plaintext of an authentic one.
func FuzzReceive(f *testing.F) {
	f.Add(append(slices.Clone(sample[packet.EthernetLen:]), 1, 1, 4))
	f.Add(append([]byte{0, 0, 1, 0, 1}, make([]byte, 40)...))
	f.Add([]byte{200, 41})
	r := newRig(f, false)
	f.Fuzz(func(t *testing.T, data []byte) {
		r.Run(func(a, b *host.Worker) {
			a.SendPayload(hostpair.Burst(a, data)[0], host.Header{Source: hostpair.A[0], Destination: hostpair.B[0], Protocol: protocolESP})
			r.far.Receive(b, hostpair.Cross(a, b), func(*Tunnel, []mbuf.Buf) { t.Error("a forgery passed") })

			s := &r.near.workers[0]
			s.out.tunnel, s.out.n = r.near.Tunnel(0), 1
			s.out.jobs[0].packet = encap.Payload{Buf: hostpair.Burst(a, append(make([]byte, headerLen), data...))[0]}
			r.near.seal(a, s)
			r.far.Receive(b, hostpair.Cross(a, b), func(_ *Tunnel, bufs []mbuf.Buf) {
				if frame := hostpair.Take(b, bufs)[0]; !bytes.HasPrefix(data, frame[packet.EthernetLen:]) {
					t.Errorf("delivered %x", frame)
				}
			})
		})
	})
}

func TestTheFirstStateFormatOpens(t *testing.T) {
	const stored = "gopmd-esp-1 out 0000000000000001 sent 0000000000000002 iv 0000000000000003 in 0000000000000004 received 0000000000000005 crc a93647e0\n"
	if s, ok := parseState(stored); !ok || s != (state{1, 2, 3, 4, 5}) {
		t.Errorf("read %+v, %v", s, ok)
	}
}

func FuzzState(f *testing.F) {
	f.Add(string(state{1, 2, 3, 4, 5}.text()))
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := parseState(text); ok && text != "" && string(s.text()) != text {
			t.Errorf("read %+v", s)
		}
	})
}

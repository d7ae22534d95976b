package classrig

import (
	"errors"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
)

// CryptoDepth is that of a Crypto's two queue pairs.
const CryptoDepth = 16

// Crypto is an open crypto device with its first queue pair leased.
type Crypto struct {
	testing.TB
	Device *cryptodev.Device
	QP     *cryptodev.QueuePair
	Cache  *mbuf.Cache
	// Wrap is for a device that takes only wrapped keys.
	Wrap func(cryptodev.Key) cryptodev.Key
}

// Open opens the device, until the test ends.
func (r *Crypto) Open(rt *eal.Runtime, open func(cryptodev.Config) *cryptodev.Device) {
	r.Helper()
	r.Cache = pooltest.Cache(r, Must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256, DataRoom: 56 << 10}))(r))
	r.Device = open(cryptodev.Config{Queues: 2, Depth: CryptoDepth})
	r.QP = Must(r.Device.Lease(0))(r)
	r.Cleanup(func() {
		r.QP.Release()
		Check(r, r.Device.Close())
	})
}

// Counting returns the bytes 0, 1, 2 and so on.
func Counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

// Capability returns nil if the device lacks the algorithm.
func (r *Crypto) Capability(a cryptodev.Algorithm) *cryptodev.Capability {
	if c, ok := r.Device.Capabilities().For(a); ok {
		return &c
	}
	return nil
}

// Session wraps the key if the device insists, and returns nil if the device
// says that it cannot do the rest.
func (r *Crypto) Session(c cryptodev.SessionConfig) *cryptodev.Session {
	r.Helper()
	if can := r.Capability(c.Algorithm); can != nil && len(can.KeySizes) == 0 && !c.Wrapped {
		if r.Wrap == nil {
			r.Fatal("the device takes only wrapped keys: set Wrap")
		}
		c.Key, c.Wrapped = r.Wrap(c.Key), true
	}
	s, err := r.Device.NewSession(c)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return Must(s, err)(r)
}

// KeySizes returns the sizes of plain key that Session takes.
func (r *Crypto) KeySizes(c *cryptodev.Capability) (sizes []int) {
	candidates := []int{16, 24, 32}
	if c.Algorithm == cryptodev.AESXTS {
		candidates = []int{32, 64}
	}
	for _, size := range candidates {
		if s := r.Session(cryptodev.SessionConfig{Algorithm: c.Algorithm, Key: Counting(size)}); s != nil {
			sizes = append(sizes, size)
			Check(r, s.Close())
		}
	}
	if sizes == nil {
		r.Fatalf("the device takes no key for %v", c.Algorithm)
	}
	return sizes
}

// chain returns a packet of data, cut at some ascending offsets.
func (r *Crypto) chain(data []byte, cuts ...int) (b mbuf.Buf) {
	from := 0
	for _, to := range append(cuts, len(data)) {
		if segment := pooltest.Packet(r, r.Cache, data[from:to]); b.IsZero() {
			b = segment
		} else {
			b.Chain(segment)
		}
		from = to
	}
	return b
}

// Packet returns data, cut at some ascending offsets. It is freed when the test ends.
func (r *Crypto) Packet(data []byte, cuts ...int) mbuf.Buf {
	b := r.chain(data, cuts...)
	r.Cleanup(func() { r.Cache.Free(b) })
	return b
}

// Sectors returns n operations that each work on Counting(512) in place.
func (r *Crypto) Sectors(s *cryptodev.Session, n int) (ops []*cryptodev.Op) {
	for range n {
		ops = append(ops, &cryptodev.Op{Session: s, Src: r.Packet(Counting(512)), Length: 512})
	}
	return ops
}

// Sealed returns what one of those gives.
func (r *Crypto) Sealed(s *cryptodev.Session) []byte {
	r.Helper()
	op := r.Sectors(s, 1)[0]
	if r.Do(op); op.Status != cryptodev.OK {
		r.Fatalf("encrypting 512 bytes: %v", op.Status)
	}
	return pooltest.Bytes(op.Src)
}

// Do passes operations through the queue pair.
func (r *Crypto) Do(ops ...*cryptodev.Op) {
	r.Helper()
	Pass(r, r.QP, ops, 0)
}

// Expect checks an operation's status and its whole output packet.
func (r *Crypto) Expect(what string, op *cryptodev.Op, status cryptodev.Status, output []byte) {
	r.Helper()
	if got := pooltest.Bytes(op.Output()); op.Status != status || !slices.Equal(got, output) {
		r.Fatalf("%s: %v with %.48x, want %v with %.48x", what, op.Status, got, status, output)
	}
}

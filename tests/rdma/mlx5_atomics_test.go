package rdma_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma"
)

// mlx5BitByBit is a masked atomic as a circuit would do it.
func mlx5BitByBit(op rdma.Op, old uint64, a rdma.Atomic) (result uint64) {
	var carry uint64
	for i := range 64 {
		bit := func(v uint64) uint64 { return v >> i & 1 }
		switch {
		case op == rdma.OpMaskedFetchAdd:
			sum := bit(old) + bit(a.Add) + carry
			result, carry = result|sum&1<<i, sum>>1&^bit(a.NoCarryMask)
		case bit(a.CompareMask) == 1 && bit(old) != bit(a.Compare):
			return old
		case bit(a.SwapMask) == 1:
			result |= bit(a.Swap) << i
		default:
			result |= bit(old) << i
		}
	}
	return result
}

func withAtomics(operations uint32) mlx5model.Config {
	return mlx5model.Config{Adjust: func(c mlx5model.Capabilities) { prm.AtomicCapOperations.Set(c.Page(prm.CapTypeAtomic), operations) }}
}

func connectMLX5EndsOverPipe(t testing.TB, from, to *rdma.Device) (a, b mlx5End) {
	a, b = newMLX5End(t, from), newMLX5End(t, to)
	near, far := net.Pipe()
	done := make(chan error)
	go func() { _, err := b.qp.ConnectOver(far, rdma.Remote{}); done <- err }()
	_, err := a.qp.ConnectOver(near, rdma.Remote{})
	if err = errors.Join(err, near.Close(), <-done); err != nil {
		t.Fatal(err)
	}
	return a, b
}

func TestMLX5MaskedAtomics(t *testing.T) {
	for name, c := range map[string]struct {
		config mlx5model.Config
		keys   string
		want   rdma.Support
		// peerKeys, if set, leave the peer without native ones.
		peerKeys string
	}{
		"native":         {want: rdma.Native},
		"ro-only":        {config: mlx5model.Config{Profile: "ro-only"}, want: rdma.Native},
		"plain firmware": {config: withAtomics(prm.AtomicCompareSwap | prm.AtomicFetchAdd), want: rdma.Emulated},
		"plain peer":     {peerKeys: ",emulate_masked=1", want: rdma.Native},
		"by choice":      {keys: ",emulate_masked=1", want: rdma.Emulated},
	} {
		t.Run(name, func(t *testing.T) {
			here, there := joinedMLX5Hosts(t, c.config)
			var swaps atomic.Int64
			here.model.SetPeer(func(frame []byte) {
				const opcodeAt, compareSwap = 14 + 20 + 8, 0x13
				if packet.Ethernet(frame).Type() == packet.EtherTypeIPv4 && frame[opcodeAt] == compareSwap {
					swaps.Add(1)
				}
				there.model.Inject(frame)
			})
			device := here.open(t, 1, c.keys)
			if got := device.Capabilities().MaskedAtomics; got != c.want {
				t.Fatalf("masked atomics are %v, want %v", got, c.want)
			}
			peer := there.open(t, 2, c.peerKeys)
			for _, connect := range []func(testing.TB, *rdma.Device, *rdma.Device) (a, b mlx5End){connectMLX5Ends, connectMLX5EndsOverPipe} {
				a, b := connect(t, device, peer)
				checkMaskedAgainstBits(a, b, 50)
				if n := swaps.Swap(0); (n > 0) != (c.want == rdma.Emulated || c.peerKeys != "") {
					t.Errorf("%d plain compare-swaps crossed the wire", n)
				}
			}
		})
	}
}

func checkMaskedAgainstBits(a, b mlx5End, rounds int) {
	random := rand.New(rand.NewPCG(1, 2))
	sparse := func() uint64 { return random.Uint64() & random.Uint64() >> 1 & random.Uint64() }
	for i := range rounds {
		old, op := random.Uint64(), rdma.OpMaskedFetchAdd+rdma.Op(i%2)
		operands := rdma.Atomic{
			Add: random.Uint64(), NoCarryMask: sparse(), Swap: random.Uint64(), SwapMask: random.Uint64(),
			Compare: old ^ sparse(), CompareMask: sparse(),
		}
		binary.NativeEndian.PutUint64(b.mr.Bytes(), old)
		got := a.atomic(op, b.mr.Remote(), operands)
		if want := mlx5BitByBit(op, old, operands); got != old || b.word(0) != want {
			a.Fatalf("%v of %#x with %#v returned %#x and left %#x, want %#x", op, old, operands, got, b.word(0), want)
		}
	}
}

// Each worker has a byte of one word, which it takes past 255, and the top half
// is shared. Then they count under a lock that is one bit of another word.
func TestMLX5MaskedAtomicsUnderContention(t *testing.T) {
	const workers, rounds, step, locked = 4, 60, 7, 1 << 40
	here, there := joinedMLX5Hosts(t, mlx5model.Config{})
	clients, server := []*rdma.Device{here.open(t, 1, ""), here.open(t, 1, ",emulate_masked=1")}, there.open(t, 2, "")
	target := newMLX5End(t, server)
	counters, lock := target.mr.Remote(), target.mr.Remote().Add(8)
	binary.NativeEndian.PutUint64(target.mr.Bytes()[8:], 0xabcd)
	var tickets [workers * rounds]atomic.Int32
	var holders atomic.Int32
	var running sync.WaitGroup
	for w := range workers {
		running.Go(func() {
			t.Run(fmt.Sprint("worker ", w), func(t *testing.T) {
				e := newMLX5End(t, clients[w%2])
				cq, err := server.NewCQ(rdma.CQConfig{})
				vt.Check(t, err)
				peer, err := target.qp.PD().NewQP(rdma.QPConfig{SendCQ: cq})
				vt.Check(t, err)
				vt.Check(t, peer.Connect(e.qp.Endpoint()))
				vt.Check(t, e.qp.Connect(peer.Endpoint()))
				for range rounds {
					tickets[e.atomic(rdma.OpMaskedFetchAdd, counters, rdma.Atomic{Add: 1<<32 | step<<(8*w), NoCarryMask: 0x80808080})>>32].Add(1)
				}
				for taken := 0; taken < 10; {
					if e.atomic(rdma.OpMaskedCompareSwap, lock, rdma.Atomic{CompareMask: locked, Swap: ^uint64(0), SwapMask: locked})&locked != 0 {
						continue
					}
					holders.Add(1)
					e.atomic(rdma.OpFetchAdd, lock, rdma.Atomic{Add: 1 << 16})
					if taken++; holders.Add(-1) != 0 {
						t.Error("two workers held the lock")
					}
					e.atomic(rdma.OpMaskedCompareSwap, lock, rdma.Atomic{SwapMask: locked})
				}
			})
		})
	}
	running.Wait()
	for i := range tickets {
		if n := tickets[i].Load(); n != 1 {
			t.Errorf("ticket %d was given out %d times", i, n)
		}
	}
	if got, want := [2]uint64{target.word(0), target.word(8)}, [2]uint64{workers*rounds<<32 | rounds*step%256*0x01010101, workers*10<<16 | 0xabcd}; got != want {
		t.Errorf("the words are %#x, want %#x", got, want)
	}
}

func TestMLX5AtomicsNeedTheHostsByteOrder(t *testing.T) {
	h := newMLX5Host(t, mlx5model.Config{Adjust: func(c mlx5model.Capabilities) { prm.AtomicCapHostEndianness.Set(c.Page(prm.CapTypeAtomic), false) }})
	if c := h.open(t, 1, "").Capabilities(); c.Atomics != rdma.Unsupported || c.MaskedAtomics != rdma.Unsupported {
		t.Errorf("got %+v", c)
	}
}

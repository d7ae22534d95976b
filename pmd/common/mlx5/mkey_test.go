package mlx5_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// newReader returns a function that reads through a key, by sending a frame.
func (r rig) newReader() func(key uint32, addr uint64, n int) []byte {
	t := r.t
	uar, domain := keep(t, must(r.NewUAR())), keep(t, must(r.NewTransportDomain()))
	cq, memory := keep(t, must(r.NewCQ(mlx5.CQConfig{Entries: 4, UAR: uar}))), keep(t, must(r.NewQueueMemory(4*prm.BlockSize)))
	in := prm.CreateTISIn.Command(prm.OpCreateTIS, 0)
	prm.TiscTransportDomain.Set(prm.CreateTISContext.In(in), domain.Number())
	tis := keep(t, must(r.Create(in, nil)))
	in = prm.CreateSQIn.Command(prm.OpCreateSQ, 0)
	sqc := prm.CreateSQContext.In(in)
	prm.SqcCQN.Set(sqc, cq.Number())
	prm.SqcTISCount.Set(sqc, 1)
	prm.SqcTIS.Set(sqc, tis.Number())
	memory.DescribeWQ(prm.SqcWQ.In(sqc), prm.BlockSize, uar)
	sq := keep(t, must(r.Create(in, nil)))
	in = prm.ModifySQIn.Command(prm.OpModifySQ, 0)
	prm.InNumber.Set(in, sq.Number())
	prm.SqcState.Set(prm.ModifySQContext.In(in), prm.QueueReady)
	testenv.Must(t, sq.Modify(in, prm.Out.New()))
	testenv.Must(t, r.Port().SetUp(true))
	ring := mlx5.NewSendRing(memory.Ring, memory.Counter(prm.RecordSend), uar, sq.Number())
	return func(key uint32, addr uint64, n int) []byte {
		ring.Data(2).Set(uint32(n), key, addr) // after an empty Ethernet segment
		ring.Post(prm.WQESend, 0, 3, prm.CtrlCompletion, 0)
		ring.Ring()
		testenv.Eventually(t, "a completion", func() bool { return cq.Peek() != nil })
		ring.Complete(cq.Next().WQECounter.Get())
		cq.Release()
		return slices.Concat(r.model.Sent()...)
	}
}

func TestKeysReachTheRightBytes(t *testing.T) {
	const size, page, guest = 5 << 20, 4096, 0x1234_5670_0000
	foreign := must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	t.Cleanup(func() { testenv.Must(t, unix.Munmap(foreign)) })
	r := newRig(t, mlx5model.Config{Profile: "ro-only"})
	read := r.newReader()
	for origin, memory := range map[string][]byte{"own": r.memory(size), "foreign": foreign} {
		must(rand.NewChaCha8([32]byte{origin[0]}).Read(memory))
		odd, base := memory[123:size-77], keep(t, must(r.Register(memory, 0, mlx5.Strict)))
		piece := func(at, n uint64) mlx5.Entry { return mlx5.Entry{Key: base.Value, Addr: base.Addr + at, Len: n} }
		gap := mlx5.Entry{Key: must(r.NullKey()), Len: page}
		for kind, c := range map[string]struct {
			key  *mlx5.Key
			want []byte
		}{
			"registration": {must(r.Register(odd, 0, mlx5.Strict)), odd},
			"guest":        {must(r.RegisterAt(odd, guest+mlx5.AddressOf(odd)%(64<<10), 0, mlx5.Strict)), odd},
			"direct":       {must(r.NewDirectKey(odd, 0, mlx5.Strict)), odd},
			"wrapped":      {must(r.NewWrappedKey(odd, 0)), odd},
			"KLM": {
				must(r.NewIndirectKey(mlx5.IndirectKey{Addr: 7, Entries: []mlx5.Entry{piece(9000, 333), gap, piece(5, 700)}})),
				slices.Concat(memory[9000:9333], make([]byte, page), memory[5:705]),
			},
			"KSM": {
				must(r.NewIndirectKey(mlx5.IndirectKey{Addr: guest, EntrySize: page, Entries: []mlx5.Entry{piece(3*page, page), gap, piece(0, page)}})),
				slices.Concat(memory[3*page:4*page], make([]byte, page), memory[:page]),
			},
		} {
			const n = 1000
			for _, at := range []int{0, page - n/2, len(c.want) / 2, len(c.want) - n} {
				if got := read(c.key.Value, c.key.Addr+uint64(at), n); !bytes.Equal(got, c.want[at:at+n]) {
					t.Errorf("%s key over %s memory: wrong bytes at %d", kind, origin, at)
				}
			}
			testenv.Must(t, c.key.Close())
		}
	}
}

func TestRootRules(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	uar, domain := keep(t, must(r.NewUAR())), keep(t, must(r.NewTransportDomain()))
	cq, memory := keep(t, must(r.NewCQ(mlx5.CQConfig{Entries: 4, UAR: uar}))), keep(t, must(r.NewQueueMemory(64)))
	in := prm.CreateRQIn.Command(prm.OpCreateRQ, 0)
	prm.RqcCQN.Set(prm.CreateRQContext.In(in), cq.Number())
	memory.DescribeWQ(prm.RqcWQ.In(prm.CreateRQContext.In(in)), prm.SegmentSize, nil)
	rq := keep(t, must(r.Create(in, nil)))
	in = prm.CreateTIRIn.Command(prm.OpCreateTIR, 0)
	prm.TircRQN.Set(prm.CreateTIRContext.In(in), rq.Number())
	prm.TircTransportDomain.Set(prm.CreateTIRContext.In(in), domain.Number())
	tir := keep(t, must(r.Create(in, nil)))
	before := len(r.model.Objects())

	add := func(priority int, etherType uint32) (io.Closer, error) {
		rule := mlx5.Rule{Priority: priority, Mask: prm.Match.New(), Value: prm.Match.New(), TIR: tir}
		prm.MatchEtherType.Set(rule.Mask, 0xffff)
		prm.MatchEtherType.Set(rule.Value, etherType)
		return r.AddRule(rule)
	}
	var rules mlx5.Closers
	for i := range uint32(1024) {
		rules.Push(must(add(3, i)))
	}
	testenv.Must(t, rules[500].Close())
	rules.Push(must(add(3, 2000)))
	rules.Push(must(add(2, 0)))
	testenv.Must(t, rules.Close())
	if left := r.model.Objects(); len(left) != before {
		t.Errorf("without rules there are still %v", left)
	}
}

package mlx5_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// rig is an open model. Its test fails if anything is left behind.
type rig struct {
	*mlx5.Device
	t     *testing.T
	rt    *eal.Runtime
	slot  *sim.Device
	model *mlx5model.Model
}

func newRig(t *testing.T, config mlx5model.Config) rig {
	t.Helper()
	r := rig{t: t, model: must(mlx5model.New(config))}
	r.rt, r.slot = sim.Start(t, r.model)
	t.Cleanup(func() {
		if left, mistakes := r.model.Abandoned(), r.model.Errors(); len(left)+len(mistakes) > 0 {
			t.Errorf("abandoned %v; the model complains of %q", left, mistakes)
		}
	})
	r.Device = keep(t, must(mlx5.Open(r.rt, r.slot.Address(), mlx5.ClassCrypto)))
	return r
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// keep closes c when the test ends.
func keep[T io.Closer](t testing.TB, c T) T {
	t.Cleanup(func() { testenv.Must(t, c.Close()) })
	return c
}

func (r rig) memory(size int) []byte {
	block := must(r.rt.Memory().Alloc(size, hugepage.Options{Align: 4096}))
	keep(r.t, mlx5.CloserFunc(block.Free))
	return block.Bytes()
}

// sent counts the commands of a kind since the last call.
func (r rig) sent(op prm.Opcode) int {
	return len(slices.DeleteFunc(r.model.Trace(), func(c mlx5model.Command) bool { return c.Opcode != op }))
}

func TestClassesShareAFunction(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	eth := must(mlx5.Open(r.rt, strings.ToUpper(r.slot.Address()), mlx5.ClassEth))
	if n := r.sent(prm.OpInitHCA); n != 1 || eth.PD() != r.PD() {
		t.Errorf("two classes started firmware %d times", n)
	}
	if _, err := mlx5.Open(r.rt, r.slot.Address(), mlx5.ClassVDPA); err == nil {
		t.Error("vdpa opened beside eth")
	}
	testenv.Must(t, errors.Join(eth.Close(), eth.Close()))
	keep(t, must(mlx5.Open(r.rt, r.slot.Address(), mlx5.ClassVDPA)))
	if r.sent(prm.OpTeardownHCA) != 0 {
		t.Error("one class closed the function under another")
	}
}

func TestCapabilities(t *testing.T) {
	r := newRig(t, mlx5model.Config{Adjust: func(c mlx5model.Capabilities) {
		prm.CapVectorCalc.Set(c.Page(prm.CapTypeGeneral), true)
		c[prm.CapTypeVectorCalc] = make([]byte, prm.CapPageSize)
		copy(c[prm.CapTypeVectorCalc], []byte{0: 0x80, 5: 16, 7: 5, 11: 0x01 | 0x40, 15: 0x02 | 0x10, 19: 0x04 | 0x20, 23: 0x08})
	}})
	want := mlx5.VectorCalcCaps{Matrix: true, MaxVectors: 16, MaxChunkSize: 5, Calc: [4]mlx5.CalcOps{
		{Add: true, SwapEndianness: true}, {Max: true, Xor: true}, {And: true, Min: true}, {Or: true},
	}}
	if got := r.Caps().VectorCalc; got == nil || *got != want {
		t.Errorf("vector calc is %+v", got)
	}
	for _, profile := range mlx5model.Profiles() {
		r := newRig(t, mlx5model.Config{Profile: profile})
		caps := r.Caps()
		asked := slices.ContainsFunc(r.model.Trace(), func(c mlx5model.Command) bool {
			return c.Opcode == prm.OpQueryHCACap && prm.InOpMod.Get(c.In)>>1 == 0x0b
		})
		got := [...]bool{asked, caps.VectorCalc != nil, caps.Crypto != nil, caps.Virtio != nil, caps.Regex != nil}
		calc := profile == "cx5" || profile == "ro-only"
		if want := [...]bool{calc, calc, profile != "cx5", profile != "cx5", profile == "bf3" || profile == "ro-only"}; got != want {
			t.Errorf("%s: asking for vector calc, and having it, crypto, virtio and regex are %v, want %v", profile, got, want)
		}
	}
}

func TestFirmwarePagesOnRequest(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	want := r.model.FirmwarePages()
	for _, n := range []int{700, -650, 1, -51} {
		r.model.RequestPages(n)
		want += n
		testenv.Eventually(t, "the request to be served", func() bool { return r.model.FirmwarePages() == want })
	}
	finish := r.model.FailCommand(mlx5model.CommandFault{Opcode: prm.OpManagePages})
	defer finish()
	r.model.Trace()
	r.model.RequestPages(1)
	testenv.Eventually(t, "firmware to be told that there are none", func() bool {
		return slices.ContainsFunc(r.model.Trace(), func(c mlx5model.Command) bool { return prm.InOpMod.Get(c.In) == prm.PagesCannotGive })
	})
}

func TestCommandsFromManyGoroutines(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	memory := r.memory(16 << 20) // a list too long for the kept mailboxes
	var all sync.WaitGroup
	for i := range 4 {
		all.Go(func() {
			for range 70 { // the token wraps
				if err := must(r.RegisterUmem(memory[:4096<<(4*i)], mlx5.LocalWrite)).Close(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func TestKeyCache(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	var bufs [10]mbuf.Buf // of more pools than the cache has room for
	var caches []*mbuf.Cache
	for i := range bufs {
		caches = append(caches, must(mbuf.NewPool(r.rt.Memory(), mbuf.PoolConfig{Size: 4})).NewCache())
		caches[i].AllocPackets(bufs[i:i+1], 0, 60)
	}
	keys := r.NewKeyCache()
	lookUpAll := func() {
		for i, b := range bufs {
			if must(keys.Lookup(b)) != must(r.PoolKey(caches[i].Pool())) {
				t.Fatalf("pool %d has the wrong key", i)
			}
		}
	}
	r.model.FailCommand(mlx5model.CommandFault{})
	if _, err := keys.Lookup(bufs[0]); err == nil {
		t.Error("a refused registration gave a key")
	}
	r.model.Trace()
	lookUpAll()
	if n, made := testing.AllocsPerRun(5, lookUpAll), r.sent(prm.OpCreateMkey); n != 0 || made != len(bufs) {
		t.Errorf("%v allocations, and %d registrations", n, made)
	}
	clone, _ := caches[1].Clone(bufs[0])
	if must(keys.Lookup(clone)) != must(keys.Lookup(bufs[0])) {
		t.Error("a clone does not have its original's key")
	}
	caches[1].Free(clone)
	for i, cache := range caches {
		cache.Free(bufs[i])
		cache.Close()
		testenv.Must(t, cache.Pool().Close())
	}
	must(r.PoolKey(must(mbuf.NewPool(r.rt.Memory(), mbuf.PoolConfig{Size: 4}))))
	if live := r.model.Objects(mlx5model.Mkey); len(live) != 1 {
		t.Errorf("closed pools still have keys: %v", live)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	memory, uar := r.memory(8192), keep(t, must(r.NewUAR()))
	indirect := func(k mlx5.IndirectKey) error { return failure(r.NewIndirectKey(k)) }
	r.model.Trace()
	for name, err := range map[string]error{
		"no memory":         failure(r.Register(nil, 0, mlx5.Strict)),
		"page offset":       failure(r.RegisterAt(memory, 1, 0, mlx5.Strict)),
		"no entries":        indirect(mlx5.IndirectKey{}),
		"too many entries":  indirect(mlx5.IndirectKey{Capacity: mlx5.MaxEntries + 1}),
		"long entry":        indirect(mlx5.IndirectKey{Entries: []mlx5.Entry{{Len: mlx5.MaxEntryLen + 1}}}),
		"unequal entry":     indirect(mlx5.IndirectKey{EntrySize: 8192, Entries: []mlx5.Entry{{Len: 4096}}}),
		"odd entry size":    indirect(mlx5.IndirectKey{EntrySize: 5000, Entries: []mlx5.Entry{{Len: 5000}}}),
		"empty CQ":          failure(r.NewCQ(mlx5.CQConfig{UAR: uar})),
		"QP without a CQ":   failure(r.NewQP(mlx5.QPConfig{SendBlocks: 1, UAR: uar})),
		"rule with no TIR":  failure(r.AddRule(mlx5.Rule{})),
		"truncated command": r.Exec(make([]byte, 4), prm.Out.New()),
	} {
		if err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if trace := r.model.Trace(); len(trace) > 0 {
		t.Errorf("firmware was sent %v", trace)
	}
}

func failure[T any](_ T, err error) error { return err }

func TestPort(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	port := r.Port()
	testenv.Must(t, port.SetMTU(9000))
	if current, largest, err := port.MTU(); err != nil || current != 9000 || largest < 9000 || must(port.MAC()) != r.model.MAC() {
		t.Errorf("MTU %d of %d, address %v: %v", current, largest, must(port.MAC()), err)
	}
	for _, up := range []bool{false, true} {
		testenv.Must(t, port.SetUp(up))
		if link := must(port.Link()); link.Up != up || (link.Mbps > 0) != up {
			t.Errorf("after SetUp(%t) the link is %+v", up, link)
		}
	}
}

// loop is a queue pair that is connected to itself.
type loop struct {
	*mlx5.QP
	t  *testing.T
	cq *mlx5.CQ
}

func (r rig) newLoop() loop {
	uar := keep(r.t, must(r.NewUAR()))
	cq := keep(r.t, must(r.NewCQ(mlx5.CQConfig{Entries: 4, UAR: uar, Events: true})))
	qp := keep(r.t, must(r.NewQP(mlx5.QPConfig{SendBlocks: 8, ReceiveEntries: 1, SendCQ: cq, ReceiveCQ: cq, UAR: uar, Access: mlx5.RemoteWrite})))
	testenv.Must(r.t, qp.ConnectLoopback(qp.Number()))
	return loop{qp, r.t, cq}
}

// finish rings, and waits for the completion of the last request.
func (l loop) finish() prm.CQE {
	l.t.Helper()
	l.Send.RequestCompletion()
	l.Send.Ring()
	testenv.Eventually(l.t, "a completion", func() bool { return l.cq.Peek() != nil })
	c := *l.cq.Next()
	l.cq.Release()
	if !l.Send.Complete(c.WQECounter.Get()) || l.Send.Complete(c.WQECounter.Get()) || l.Send.Free() != l.Send.Size() {
		l.t.Fatalf("completion %d leaves %d blocks free", c.WQECounter.Get(), l.Send.Free())
	}
	return c
}

func TestCompletionEvents(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	r.slot.SetManual(true)
	l := r.newLoop()
	for range 2100 { // the event queue wraps too
		l.cq.Arm()
		r.slot.Step()
		if l.cq.TakeEvent() {
			t.Fatal("an event came with no completion")
		}
		l.Send.Post(prm.WQENop, 0, 1, prm.CtrlCompletion, 0)
		l.Send.Ring()
		r.slot.Step()
		for !l.cq.TakeEvent() {
			if n, err := unix.Poll([]unix.PollFd{{Fd: int32(l.cq.Fd()), Events: unix.POLLIN}}, int(testenv.Patience.Milliseconds())); n == 0 && err == nil {
				t.Fatal("no event came")
			}
		}
		if c := l.cq.Next(); c == nil || !l.Send.Complete(c.WQECounter.Get()) || l.cq.Peek() != nil {
			t.Fatalf("the completion is %+v", c)
		}
		l.cq.Release()
	}
}

func TestRecoveryFromAnErrorCompletion(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	l := r.newLoop()
	r.model.FailNextSend(prm.SyndromeLocalProtection)
	l.Send.Post(prm.WQENop, 0, 1, 0, 0)
	if c := l.finish(); !c.Failed() || !strings.Contains(mlx5.CompletionError(&c).Error(), "local protection") || must(l.State()) != prm.QPStateError {
		t.Fatalf("the completion is %+v", c)
	}
	testenv.Must(t, l.Reset())
	l.cq.Drain()
	testenv.Must(t, l.ConnectLoopback(l.Number()))
	l.Send.Post(prm.WQENop, 0, 1, 0, 0)
	if c := l.finish(); c.Failed() || c.WQECounter.Get() != 0 {
		t.Errorf("after the reset the completion is %+v", c)
	}
}

func TestUMRWrapsAroundTheRing(t *testing.T) {
	r := newRig(t, mlx5model.Config{})
	data := keep(t, must(r.Register(r.memory(4096), mlx5.LocalWrite, mlx5.Strict)))
	key := keep(t, must(r.NewIndirectKey(mlx5.IndirectKey{Capacity: 8, Crypto: true, Access: mlx5.RemoteWrite})))
	l := r.newLoop()
	for round := range 24 {
		entries := slices.Repeat([]mlx5.Entry{{Key: data.Value, Addr: data.Addr, Len: 100}}, round%7+1)
		l.Send.PostUMR(key.Value, entries, make([]byte, round%2*prm.BlockSize), 0)
		if c := l.finish(); c.Failed() {
			t.Fatal(mlx5.CompletionError(&c))
		}
		keys := r.model.Objects(mlx5model.Mkey)
		mkc := keys[slices.IndexFunc(keys, func(o mlx5model.Object) bool { return o.ID == key.Value>>8 })].Context
		if got := prm.MkcLen.Get(mkc); got != uint64(100*len(entries)) || !prm.MkcRemoteWrite.Get(mkc) {
			t.Fatalf("with %d entries the key has %d bytes, and context %x", len(entries), got, mkc)
		}
	}
}

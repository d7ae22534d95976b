package gve_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/gvnicsim"
)

// faulty is a model whose writes to memory pass through spoil, and whose registers may be deaf.
// Its objections do not count: a driver that was misled may well misbehave.
type faulty struct {
	*gvnicsim.Model
	spoil func(data []byte)
	deaf  func(offset int) bool
}

type faultyBus struct {
	sim.Bus
	model *faulty
}

func newFaulty(t testing.TB, config gvnicsim.Config) *faulty {
	if !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	model, err := gvnicsim.New(config)
	testenv.Must(t, err)
	return &faulty{model, func([]byte) {}, func(int) bool { return false }}
}

func (f *faulty) Connect(bus sim.Bus) { f.Model.Connect(faultyBus{bus, f}) }

func (f *faulty) WriteRegister(bar, offset int, p []byte) {
	if !f.deaf(offset) {
		f.Model.WriteRegister(bar, offset, p)
	}
}

func (b faultyBus) Write(iova uint64, p []byte) error {
	p = bytes.Clone(p)
	b.model.spoil(p)
	return b.Bus.Write(iova, p)
}

// survive flips a bit in one of about so many writes, from the start or once the port is open.
// The driver must not panic, hand out an impossible packet, or lose a buffer.
func survive(t *testing.T, dqo, fromStart bool, seed uint64, oneIn uint8) {
	model, random := newFaulty(t, gvnicsim.Config{DQO: dqo, Loopback: true, Lossy: true, Pairs: 1}), rand.New(rand.NewPCG(seed, 0))
	spoil := func(data []byte) {
		if len(data) > 0 && random.IntN(1+int(oneIn)) == 0 {
			data[random.IntN(len(data))] ^= 1 << random.IntN(8)
		}
	}
	if fromStart {
		model.spoil = spoil
	}
	r, err := tryRig(t, sim.VFIOGroup, model)
	defer r.TakeFaults()
	if err != nil {
		return
	}
	r.Do(func() { model.spoil = spoil })
	burst := make([]mbuf.Buf, 32)
	for turn := range 100 {
		for i := range 4 {
			if b, ok := r.cache.Alloc(); ok {
				r.cache.Write(b, segment("198.18.0.1", []int{60, 1514, 5000, 64}[i]))
				r.tx.SendOrDrop([]mbuf.Buf{b})
			}
		}
		r.Step()
		for _, b := range burst[:r.rx.Receive(burst[:1+turn%len(burst)])] {
			if b.Len() < 14 || b.Len() > r.Info().MaxFrame() || len(pooltest.Bytes(b)) != b.Len() {
				t.Errorf("received %v", b)
			}
			r.cache.Free(b)
		}
	}
}

func FuzzBadDevice(f *testing.F) {
	for seed := range uint64(60) {
		f.Add(seed&1 != 0, seed&2 != 0, seed, uint8(seed))
	}
	f.Fuzz(survive)
}

func TestDeviceThatIgnoresCommands(t *testing.T) {
	testenv.Slow(t, "it waits for a command's timeout")
	const adminDoorbell = 0x14
	model := newFaulty(t, gvnicsim.Config{})
	r := newRig(t, model)
	r.Do(func() { model.deaf = func(offset int) bool { return offset == adminDoorbell } })
	rss, err := r.RSS()
	testenv.Must(t, err)
	testenv.WantError(t, r.SetRSS(rss), "did not finish")
	testenv.WantError(t, r.SetRSS(rss), "stopped answering")
}

func TestRestartAfterTheDeviceAsksForAReset(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		model := newFaulty(t, c)
		r := newRig(t, model)
		r.Do(func() { model.WriteRegister(0, 0x100, []byte{1}) }) // which halts it
		r.awaitLink(t, "asks to be reset")
		r.rx.Release()
		r.tx.Release()
		testenv.Must(t, r.Stop(), r.Start(context.Background(), ethdev.QueueConfig{}))
		tx, err := r.LeaseTx(0, r.cache)
		testenv.Must(t, err)
		defer tx.Release()
		porttest.Offer(t, tx, r.cache, pooltest.Frame(0, 60))
		if r.Step(); len(model.Collect()) != 1 {
			t.Error("nothing was sent")
		}
	})
}

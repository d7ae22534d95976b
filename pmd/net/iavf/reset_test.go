package iavf_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/iavfsim"
)

func TestResetKeepsSettingsAndCountsLosses(t *testing.T) {
	eachPF(t, func(t *testing.T, pf iavfsim.PF) {
		r := newRig(t, iavfsim.Config{PF: pf, Lossy: true}, "", ethdev.Config{Queues: 6, MTU: 4000, MAC: assigned,
			RSS: &ethdev.RSS{Table: []uint16{5}}, Filter: &ethdev.Filter{Unicast: []packet.MAC{other}}})
		for round, warn := range []bool{true, false} {
			for range 100 { // more than the ring holds
				r.model.Inject(datagram(assigned, 60))
			}
			r.settle()
			r.Stats() // fetches the count of those that did not fit
			r.tx.SendOrDrop([]mbuf.Buf{pooltest.Packet(t, r.cache, datagram(other, 60)), pooltest.Packet(t, r.cache, datagram(other, 60))})
			r.recoverFrom(func() { r.model.ResetByPF(warn) })
			got := r.receive(datagram(assigned, 4000), datagram(other, 60), datagram(stranger, 60))
			if sent := r.send(pooltest.Packet(t, r.cache, datagram(other, 99))); len(sent) != 1 || len(got) != 2 || got[0].queue != 5 || len(got[0].frame) != 4000 {
				t.Fatalf("after a reset %d frames left, and these arrived: %.20v", len(sent), got)
			}
			if s, n := r.Stats(), uint64(round+1); s.RxMissed != 100*n || s.Drops[ethdev.TxLinkDown] != 2*n || s.TxPackets != n {
				t.Fatalf("after %d resets: %+v", n, s)
			}
		}
		r.recoverFrom(func() { r.model.SetMAC(stranger) })
		testenv.Eventually(t, "the administrator's address", func() bool { return r.MAC() == stranger })
		if got := r.receive(datagram(assigned, 60), datagram(stranger, 61)); len(got) != 1 || len(got[0].frame) != 61 {
			t.Errorf("with a new address, these arrived: %v", got)
		}
	})
}

func TestResetsUnderTraffic(t *testing.T) {
	r := newRig(t, iavfsim.Config{MAC: assigned, Loopback: true}, "", ethdev.Config{})
	r.device.SetManual(false)
	ctx, cancel := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	defer worker.Wait()
	defer cancel()
	var arrived atomic.Int64
	worker.Go(func() {
		for frame := datagram(assigned, 200); ctx.Err() == nil; {
			r.tx.SendOrDrop([]mbuf.Buf{pooltest.Packet(t, r.cache, frame)})
			for _, got := range r.poll() {
				if arrived.Add(1); got.frame != string(frame) {
					t.Errorf("%x arrived", got.frame)
				}
			}
		}
	})
	for i := range 10 {
		r.recoverFrom(func() { r.model.ResetByPF(i%2 == 0) })
		before := arrived.Load()
		testenv.Eventually(t, "traffic after a reset", func() bool { return arrived.Load() > before+1000 })
	}
}

func TestLinkSilenceAndRemoval(t *testing.T) {
	r := newRig(t, iavfsim.Config{MAC: assigned}, "", ethdev.Config{})
	for _, up := range []bool{false, true} {
		r.model.SetLink(up)
		r.settle()
		testenv.Eventually(t, "the link to follow", func() bool { return r.Link().Up == up && (r.Link().Mbps == 100000) == up })
	}

	r.model.SetSilent(true)
	if r.Stats(); len(r.receive(datagram(assigned, 60))) != 1 {
		t.Error("counters that are late stop the traffic")
	}
	testenv.WantError(t, r.SetMAC(other), "does not answer")
	testenv.WantText(t, r.Link().Reason, "does not answer")
	r.recoverFrom(func() {
		r.model.SetSilent(false)
		r.device.SetManual(false)
	})
	if r.device.SetManual(true); len(r.receive(datagram(assigned, 60))) != 1 || r.MAC() != assigned {
		t.Error("the port has not recovered with its old address")
	}

	r.device.Remove()
	testenv.Eventually(t, "the queues to end", func() bool {
		r.poll()
		r.tx.Send(nil)
		return errors.Is(r.rx[0].Err(), intel.ErrGone) && errors.Is(r.tx.Err(), intel.ErrGone)
	})
}

// liar is a model whose received descriptors are replaced.
type liar struct {
	*iavfsim.Model
	sim.Bus
	descriptors []byte
}

func (l *liar) Connect(bus sim.Bus) {
	l.Bus = bus
	l.Model.Connect(l)
}

func (l *liar) Write(iova uint64, p []byte) error {
	const length, mailboxOpcode = 32, 0x08
	if len(p) == length && p[3] != mailboxOpcode && len(l.descriptors) >= 16 {
		p, l.descriptors = slices.Concat(l.descriptors[:16], p[16:]), l.descriptors[16:]
		p[8] |= intel.RxDone
		return l.Bus.Write(iova, p)
	} else if len(p) == 1 && len(l.descriptors) >= 16 {
		return nil // the true status
	}
	return l.Bus.Write(iova, p)
}

func FuzzDescriptors(f *testing.F) {
	for seed := range byte(8) {
		descriptors := make([]byte, 16*300)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(descriptors) // never fails
		for at := 0; seed%2 == 0 && at < len(descriptors); at += 16 {
			descriptors[at+10], descriptors[at+11], descriptors[at+13], descriptors[at+14] = 0, 0, descriptors[at+13]/4, 0 // likelier ones
		}
		f.Add(descriptors)
	}
	f.Fuzz(func(t *testing.T, descriptors []byte) {
		l := &liar{Model: newModel(t, iavfsim.Config{MAC: assigned})}
		r, frame := rigOn(t, l, l.Model, ",vlan_strip=1", ethdev.Config{}), datagram(assigned, 60)
		r.device.Do(func() { l.descriptors = descriptors })
		for range len(descriptors)/16/10 + 2 {
			for _, got := range r.receive(slices.Repeat([][]byte{frame}, 10)...) {
				if len(got.frame) < packet.EthernetLen || len(got.frame) > r.Info().MaxFrame() {
					t.Fatalf("a frame of %d bytes", len(got.frame))
				}
			}
		}
		if got := r.receive(frame); len(got) != 1 || got[0].frame != string(frame) {
			t.Errorf("afterwards, these arrived: %v", got)
		}
	})
}

// unresettable is a function whose host does not pass on a reset through PCI.
type unresettable struct{ *iavfsim.Model }

func (u unresettable) Describe() sim.Description {
	d := u.Model.Describe()
	d.NoReset = true
	return d
}

func TestRingsOfTheLastDriverGetNoDMA(t *testing.T) {
	testenv.Root(t)
	testenv.Hugepages(t, 8)
	model := newModel(t, iavfsim.Config{PF: iavfsim.I40e})
	rt, device := sim.StartBy(t, sim.UIOGeneric, unresettable{model})
	for _, heard := range []bool{true, false} {
		port, err := ethdev.Open(rt, device.Address(), ethdev.Config{Depth: 64})
		testenv.Must(t, err)
		model.SetSilent(!heard)
		testenv.Must(t, port.Close())
	}
	_, err := ethdev.Open(rt, device.Address(), ethdev.Config{Depth: 64})
	testenv.WantError(t, err, "rings of its last driver")
}

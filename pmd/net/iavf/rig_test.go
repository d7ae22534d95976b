package iavf_test

import (
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/iavf"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/iavfsim"
)

var (
	assigned = packet.MAC{2, 0, 0, 0, 0, 1}
	other    = packet.MAC{2, 0, 0, 0, 0, 2}
	stranger = packet.MAC{2, 0, 0, 0, 0, 3}
)

func eachPF(t *testing.T, test func(*testing.T, iavfsim.PF)) {
	for _, pf := range []iavfsim.PF{iavfsim.Ice, iavfsim.IceSingleVLAN, iavfsim.I40e} {
		t.Run(string(pf), func(t *testing.T) { test(t, pf) })
	}
}

func newModel(t testing.TB, c iavfsim.Config) *iavfsim.Model {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	m, err := iavfsim.New(c)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, m.Err()) })
	return m
}

// rig is a port with all its queues leased, on a model that moves frames only when it is stepped.
type rig struct {
	*ethdev.Port
	t      *testing.T
	model  *iavfsim.Model
	device *sim.Device
	cache  *mbuf.Cache
	rx     []*ethdev.RxQueue
	tx     *ethdev.TxQueue
}

func newRig(t *testing.T, c iavfsim.Config, keys string, config ethdev.Config) *rig {
	model := newModel(t, c)
	return rigOn(t, model, model, keys, config)
}

func rigOn(t *testing.T, outer sim.Model, model *iavfsim.Model, keys string, config ethdev.Config) *rig {
	rt, device := sim.Start(t, outer)
	device.SetManual(true)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 2048})
	testenv.Must(t, err)
	config.Pool, config.Depth = pool, 64
	r := &rig{t: t, model: model, device: device, cache: pool.NewCache()}
	r.Port, err = ethdev.Open(rt, device.Address()+keys, config)
	testenv.Must(t, err)
	t.Cleanup(func() {
		r.cache.Close()
		testenv.Must(t, r.Close(), pool.Close()) // which fails if a buffer is out
	})
	queues, _ := r.QueueCounts()
	for i := range queues {
		rx, err := r.LeaseRx(i, r.cache)
		testenv.Must(t, err)
		t.Cleanup(rx.Release)
		r.rx = append(r.rx, rx)
	}
	r.tx, err = r.LeaseTx(0, r.cache)
	testenv.Must(t, err)
	t.Cleanup(r.tx.Release)
	return r
}

func (r *rig) settle() {
	for r.device.Step() {
	}
}

// arrival is what a queue said of a frame.
type arrival struct {
	queue  int
	frame  string
	tag    mbuf.VLAN
	verify mbuf.Checksum
}

func (r *rig) poll() (got []arrival) {
	bufs := make([]mbuf.Buf, 64)
	for queue, rx := range r.rx {
		for _, b := range bufs[:rx.Receive(bufs)] {
			tag, _ := b.VLAN()
			got = append(got, arrival{queue, string(pooltest.Bytes(b)), tag, b.Checksum()})
			r.cache.Free(b)
		}
	}
	return got
}

func (r *rig) receive(frames ...[]byte) []arrival {
	got := r.poll() // which fills the rings after a reset
	for _, frame := range frames {
		r.model.Inject(frame)
	}
	r.settle()
	return append(got, r.poll()...)
}

func (r *rig) send(b mbuf.Buf) [][]byte {
	r.tx.SendOrDrop([]mbuf.Buf{b})
	r.settle()
	return r.model.Collect()
}

// recoverFrom returns once the port has configured the device again.
func (r *rig) recoverFrom(reset func()) {
	r.model.Commands()
	reset()
	testenv.Eventually(r.t, "the queues to be enabled", func() bool {
		for _, line := range r.model.Commands() {
			if line == "ENABLE_QUEUES" {
				return true
			}
		}
		return false
	})
	r.Stats() // waits for the rest of the bring-up
	testenv.Must(r.t, r.WaitLink(r.t.Context()))
}

func datagram(to packet.MAC, size int) []byte {
	frame, host := make([]byte, size), netip.MustParseAddr("192.0.2.1")
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: stranger, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: host, Destination: host.Next(), Protocol: packet.ProtocolUDP, TTL: 64}))
	udp.Encode(packet.UDPFields{SourcePort: uint16(size), DestinationPort: 9})
	udp.FillChecksum(host, host.Next())
	return frame
}

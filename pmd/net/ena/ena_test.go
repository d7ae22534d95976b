package ena_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/ena"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/enasim"
)

func newModel(t testing.TB, c enasim.Config) *enasim.Model {
	model, err := enasim.New(c)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, model.Err()) })
	return model
}

func newPool(t testing.TB, rt *eal.Runtime, c mbuf.PoolConfig) *mbuf.Pool {
	pool, err := mbuf.NewPool(rt.Memory(), c)
	testenv.Must(t, err)
	return pool
}

// rig is a port with two receive queues and one to send, all leased. Its end checks that no buffer has leaked.
type rig struct {
	*ethdev.Port
	t      testing.TB
	device *sim.Device
	cache  *mbuf.Cache
	rx     [2]*ethdev.RxQueue
	tx     *ethdev.TxQueue
}

func newRig(t testing.TB, way sim.Way, model sim.Model) *rig {
	rt, device := sim.StartBy(t, way, model)
	pool := newPool(t, rt, mbuf.PoolConfig{Size: 2048})
	port, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pool, RxQueues: 2, TxQueues: 1, Depth: 128})
	testenv.Must(t, err)
	r := &rig{Port: port, t: t, device: device, cache: pool.NewCache()}
	for i := range r.rx {
		r.rx[i], err = port.LeaseRx(i, r.cache)
		testenv.Must(t, err)
	}
	r.tx, err = port.LeaseTx(0, r.cache)
	testenv.Must(t, err)
	t.Cleanup(func() {
		r.rx[0].Release()
		r.rx[1].Release()
		r.tx.Release()
		r.cache.Close()
		testenv.Must(t, port.Close(), pool.Close())
	})
	testenv.Eventually(t, "the link is up", func() bool { return port.Link().Up })
	return r
}

func (r *rig) send(frame []byte) bool { return porttest.Offer(r.t, r.tx, r.cache, frame) }

// await returns the next packet of a queue.
func (r *rig) await(queue int) mbuf.Buf {
	var one [1]mbuf.Buf
	testenv.Eventually(r.t, "a frame arrives", func() bool { return r.rx[queue].Receive(one[:]) == 1 })
	return one[0]
}

func datagram(size int, port uint16) []byte {
	frame, host := bytes.Repeat([]byte{byte(port)}, size), netip.MustParseAddr("192.0.2.1")
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: packet.MAC{2}, Source: packet.MAC{2, 1}, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: host, Destination: host.Next(), Protocol: packet.ProtocolUDP, TTL: 64}))
	udp.Encode(packet.UDPFields{SourcePort: port, DestinationPort: 9})
	udp.FillChecksum(host, host.Next())
	return frame
}

// The two ports differ, and the suite sends both ways.
func TestConformance(t *testing.T) {
	for name, kinds := range map[string][2]enasim.Config{
		"LLQ":   {{}, {WideLLQ: true, Burst: 1024}},
		"Older": {{NoLLQ: true}, {NoAcceleration: true, NoOffloads: true, NoHash: true, NoKeepAlive: true}},
	} {
		t.Run(name, func(t *testing.T) {
			var devices [2]*sim.Device
			ethdevtest.Run(t, ethdevtest.Harness{
				Queues: 3,
				Configure: func(t testing.TB, config *eal.Config) {
					host := sim.New(sim.Config{})
					t.Cleanup(func() { testenv.Must(t, host.Close()) })
					models := [2]*enasim.Model{newModel(t, kinds[0]), newModel(t, kinds[1])}
					models[0].Join(models[1])
					for i, model := range models {
						var err error
						devices[i], err = host.Attach(model, sim.Slot{})
						testenv.Must(t, err)
					}
					config.Host = host
				},
				Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
					a, err := ena.Open(rt, ena.Options{Address: devices[0].Address()}, config)
					testenv.Must(t, err)
					b, err = ena.Open(rt, ena.Options{Address: devices[1].Address()}, config)
					testenv.Must(t, err)
					return a, b
				},
			})
		})
	}
}

func TestMTUCanFallBehindALongFrame(t *testing.T) {
	model := newModel(t, enasim.Config{})
	r := newRig(t, sim.VFIOGroup, model)
	testenv.Must(t, r.SetMTU(9000))
	r.device.SetManual(true)
	r.send(datagram(9000, 1))
	testenv.Must(t, r.SetMTU(1500))
	r.device.SetManual(false)
	testenv.Eventually(t, "the frame leaves", func() bool { return len(model.Collect()) == 1 })
}

func TestEveryWayToTheDevice(t *testing.T) {
	for _, way := range sim.Ways() {
		t.Run(string(way), func(t *testing.T) {
			if way.Physical() {
				testenv.Root(t)
				testenv.Hugepages(t, 16)
			}
			r := newRig(t, way, newModel(t, enasim.Config{Loopback: true}))
			testenv.Must(t, r.SetRSS(ethdev.RSS{Table: []uint16{1}}))
			frame := datagram(1500, 1)
			r.send(frame)
			b := r.await(1)
			if !bytes.Equal(b.Bytes(), frame) {
				t.Error("the frame came back changed")
			}
			r.cache.Free(b)
		})
	}
}

func TestReceivedMetadata(t *testing.T) {
	model := newModel(t, enasim.Config{})
	r, key := newRig(t, sim.VFIOGroup, model), packet.DefaultRSSKey()
	key[5]++
	testenv.Must(t, r.SetMTU(9000), r.SetRSS(ethdev.RSS{Key: key, Table: []uint16{1, 0}}))
	hasher, err := packet.NewHasher(key, packet.HashAll)
	testenv.Must(t, err)
	for i, c := range []struct {
		size, damaged int
		want          mbuf.Checksum
	}{{63, 0, mbuf.ChecksumGood}, {8999, 0, mbuf.ChecksumGood}, {60, 59, mbuf.ChecksumBad}, {5000, 4999, mbuf.ChecksumBad}, {60, 22, mbuf.ChecksumUnknown}} {
		frame := datagram(c.size, uint16(i))
		frame[c.damaged] ^= 4
		want, _ := hasher.Frame(frame)
		model.Inject(frame)
		b := r.await(1 - int(want%2))
		if hash, _ := b.RSSHash(); hash != want || b.Checksum() != c.want || !bytes.Equal(slices.Concat(slices.Collect(b.Segments())...), frame) {
			t.Errorf("%+v: got %v with hash %#x for %#x, and a checksum that is %v", c, b, hash, want, b.Checksum())
		}
		r.cache.Free(b)
	}
}

func TestFixedHashIsNotOffered(t *testing.T) {
	r := newRig(t, sim.VFIOGroup, newModel(t, enasim.Config{NoHash: true}))
	if err := r.SetRSS(ethdev.RSS{Key: packet.SymmetricRSSKey()}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("setting a key that the device ignores: %v", err)
	}
}

func TestCounters(t *testing.T) {
	model := newModel(t, enasim.Config{})
	r := newRig(t, sim.VFIOGroup, model)
	r.send(datagram(100, 1))
	model.SetLosses(enasim.Losses{BandwidthIn: 1, BandwidthOut: 2, PacketRate: 3, ConnectionTracking: 4, LinkLocal: 5, RxDrops: 6, TxDrops: 7})
	testenv.Eventually(t, "the drops are counted", func() bool { return r.Stats().RxMissed == 6 && r.Stats().TxPackets == 1 })
	testenv.WantText(t, fmt.Sprint(r.DeviceCounters()), "bw_in_allowance_exceeded:1 ", "bw_out_allowance_exceeded:2 ", "pps_allowance_exceeded:3 ",
		"conntrack_allowance_exceeded:4 ", "linklocal_allowance_exceeded:5 ", "rx_drops:6 ", "tx_drops:7 ", "tx_bytes:100 ")
}

func TestLinkEvents(t *testing.T) {
	model := newModel(t, enasim.Config{})
	r := newRig(t, sim.VFIOGroup, model)
	for _, up := range []bool{false, true} {
		model.SetLink(up)
		testenv.Eventually(t, "the link follows", func() bool { return r.Link().Up == up })
		if r.send(datagram(60, 1)) != up || up && r.Link().Mbps != 25000 {
			t.Errorf("sending does not follow a link that is %+v", r.Link())
		}
	}
}

func TestFailingEachCallLeaksNothing(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, enasim.Config{}))
	pool := newPool(t, rt, mbuf.PoolConfig{Size: 1024})
	for n := 1; ; n++ {
		finish := device.Host().FailCall(n, unix.EIO)
		port, err := ena.Open(rt, ena.Options{Address: device.Address()}, ethdev.Config{Pool: pool, Queues: 2, Depth: 128})
		call := finish()
		if err == nil {
			testenv.Must(t, port.Close())
		}
		if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() {
			t.Fatalf("after call %d, %s, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
		}
		if call == "" {
			if testenv.Must(t, err); n < 20 {
				t.Fatalf("opening made only %d calls", n)
			}
			return
		}
	}
}

func TestKeysChooseTheLLQ(t *testing.T) {
	model := newModel(t, enasim.Config{WideLLQ: true})
	rt, device := sim.Start(t, model)
	for keys, want := range map[string]string{
		"": "size 4", ",llq_policy=2": "size 1", ",llq_policy=3,miss_txc_to=0": "size 4", ",large_llq_hdr=1": "size 4",
		",llq_policy=0": "direction 1, policies 0x1", ",enable_llq=0,control_path_poll_interval=500": "direction 1, policies 0x1",
	} {
		port, err := ethdev.Open(rt, device.Address()+keys, ethdev.Config{})
		testenv.Must(t, err)
		testenv.Must(t, port.Close())
		testenv.WantText(t, fmt.Sprint(model.TakeTrace()), want)
	}
}

func TestOpenErrors(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, enasim.Config{Pairs: 2, NoLLQ: true}))
	at := device.Address()
	for _, c := range []struct {
		args   string
		config ethdev.Config
		want   string
	}{
		{at, ethdev.Config{Queues: 3}, "the device has 2"},
		{at, ethdev.Config{Depth: 64}, "choose 128 to 8192"},
		{at, ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{DataRoom: 512})}, "DataRoom of at least 1400"},
		{at, ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{Size: 100})}, "larger pool"},
		{at + ",llq_policy=3", ethdev.Config{}, "remove llq_policy"},
		{at + ",llq_policy=4", ethdev.Config{}, "llq_policy"},
		{"net_ena0", ethdev.Config{}, "takes a PCI address"},
	} {
		_, err := ethdev.Open(rt, c.args, c.config)
		testenv.WantError(t, err, c.want)
	}
}

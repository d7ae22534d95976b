package iavf_test

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/iavfsim"
)

// One port is of each series, and the suite sends both ways.
func TestConformance(t *testing.T) {
	var devices []string
	ethdevtest.Run(t, ethdevtest.Harness{
		Queues: 3, Pads: true,
		Configure: func(t testing.TB, config *eal.Config) {
			host, ice, i40e := sim.New(sim.Config{}), newModel(t, iavfsim.Config{}), newModel(t, iavfsim.Config{PF: iavfsim.I40e})
			t.Cleanup(func() { testenv.Must(t, host.Close()) })
			ice.Join(i40e)
			config.Host, devices = host, nil
			for _, model := range []sim.Model{ice, i40e} {
				device, err := host.Attach(model, sim.Slot{})
				testenv.Must(t, err)
				devices = append(devices, device.Address())
			}
		},
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			a, errA := ethdev.Open(rt, devices[0], config)
			b, errB := ethdev.Open(rt, devices[1], config)
			testenv.Must(t, errA, errB)
			return a, b
		},
	})
}

func TestEveryCallMayFail(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, iavfsim.Config{}))
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	testenv.Must(t, err)
	n := 0
	for call := "none"; call != ""; {
		n++
		finish := device.Host().FailCall(n, unix.EIO)
		port, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pool, Queues: 5, Depth: 64})
		if call = finish(); err == nil || call == "" {
			testenv.Must(t, err)
			testenv.Must(t, port.Close())
		}
		if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() {
			t.Fatalf("after call %d, %s, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
		}
	}
	if n < 20 {
		t.Errorf("opening made only %d calls", n)
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, iavfsim.Config{MaxQueues: 6, MAC: assigned, Untrusted: true}))
	small, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{DataRoom: 512})
	testenv.Must(t, err)
	for want, config := range map[string]ethdev.Config{
		"can spare 6": {Queues: 7, Depth: 64}, "at most 16": {Queues: 17, Depth: 64}, "choose 64 to 4096": {Depth: 32},
		"trust on": {MAC: other, Depth: 64}, "DataRoom of at least 1024": {Pool: small},
	} {
		_, err := ethdev.Open(rt, device.Address(), config)
		testenv.WantError(t, err, want)
	}
}

func TestUntrusted(t *testing.T) {
	eachPF(t, func(t *testing.T, pf iavfsim.PF) {
		r := newRig(t, iavfsim.Config{PF: pf, MAC: assigned, Untrusted: true, SpoofCheck: true}, "", ethdev.Config{RxQueues: 1, TxQueues: 2})
		var groups []packet.MAC
		for i := range byte(40) {
			groups = append(groups, packet.MAC{1, 0, 0x5e, 0, 0, i})
		}
		testenv.Must(t, r.SetFilter(ethdev.Filter{Multicast: groups[:16]}))
		testenv.WantError(t, r.SetFilter(ethdev.Filter{Multicast: groups[16:]}), "trust on")
		testenv.WantError(t, r.SetFilter(ethdev.Filter{Unicast: []packet.MAC{other}}), "trust on")
		testenv.WantError(t, r.SetMAC(other), "trust on")
		if got := r.receive(datagram(assigned, 60), datagram(groups[15], 61), datagram(groups[16], 62), datagram(other, 63)); len(got) != 2 || len(got[1].frame) != 61 || r.MAC() != assigned {
			t.Errorf("after refusals, the address is %v and these arrive: %v", r.MAC(), got)
		}
		if sent := r.send(pooltest.Packet(t, r.cache, datagram(other, 60))); len(sent) != 0 || r.DeviceCounters()["tx_errors"] != 1 {
			t.Errorf("with another's address, %x left and the counters are %v", sent, r.DeviceCounters())
		}
		r.recoverFrom(func() { r.model.SetTrust(true) })
		testenv.Must(t, r.SetFilter(ethdev.Filter{Multicast: groups}))
		if got := r.receive(datagram(groups[39], 60)); len(got) != 1 {
			t.Errorf("a trusted function received %v", got)
		}
		r.recoverFrom(func() { r.model.SetTrust(false) })
		if got := r.receive(datagram(assigned, 60)); len(got) != 1 {
			t.Errorf("a function that has lost trust received %v", got)
		}
	})
}

func tagged(frame []byte, id byte) []byte {
	return slices.Concat(frame[:12], []byte{0x81, 0, 0, id}, frame[12:])
}

func TestVLANs(t *testing.T) {
	eachPF(t, func(t *testing.T, pf iavfsim.PF) {
		frame, tag := datagram(assigned, 100), mbuf.VLAN{TPID: 0x8100, TCI: 5}
		for keys, want := range map[string]arrival{"": {0, string(tagged(frame, 5)), mbuf.VLAN{}, mbuf.ChecksumGood}, ",vlan_strip=1": {0, string(frame), tag, mbuf.ChecksumGood}} {
			r := newRig(t, iavfsim.Config{PF: pf, MAC: assigned}, keys, ethdev.Config{Filter: &ethdev.Filter{VLANs: []uint16{5}}})
			if got := r.receive(tagged(frame, 5), tagged(frame, 6)); !slices.Equal(got, []arrival{want}) || r.Stats().RxFiltered != 0 {
				t.Errorf("with %q these arrived, and software filtered %d: %v", keys, r.Stats().RxFiltered, got)
			}
			b := pooltest.Packet(t, r.cache, frame)
			b.SetVLAN(tag)
			if sent := r.send(b); len(sent) != 1 || !bytes.Equal(sent[0], tagged(frame, 5)) {
				t.Errorf("sent %x", sent)
			}
		}
	})
}

func TestAFullListOfVLANsCanBeReplaced(t *testing.T) {
	eachPF(t, func(t *testing.T, pf iavfsim.PF) {
		r := newRig(t, iavfsim.Config{PF: pf, MAC: assigned, Untrusted: true}, "", ethdev.Config{Filter: &ethdev.Filter{VLANs: []uint16{1, 2, 3, 4, 5, 6, 7, 8}}})
		for _, vlans := range [][]uint16{{11, 12, 13, 14, 15, 16, 17, 18}, {21, 22, 23, 24, 25, 26, 27, 28, 29}} {
			testenv.Must(t, r.SetFilter(ethdev.Filter{VLANs: vlans}))
			last := tagged(datagram(assigned, 100), byte(slices.Max(vlans)))
			if got := r.receive(tagged(datagram(assigned, 100), 1), last); len(got) != 1 || got[0].frame != string(last) {
				t.Errorf("with %v these arrived: %v", vlans, got)
			}
		}
	})
}

func TestThePFOutlastsItsHost(t *testing.T) {
	host, model := sim.New(sim.Config{}), newModel(t, iavfsim.Config{})
	_, err := host.Attach(model, sim.Slot{})
	testenv.Must(t, err, host.Close())
	model.SetMAC(other) // which resets the function; newModel checks for objections
}

func TestRSSAndVerdicts(t *testing.T) {
	eachPF(t, func(t *testing.T, pf iavfsim.PF) {
		r := newRig(t, iavfsim.Config{PF: pf, MAC: assigned}, "", ethdev.Config{Queues: 16, MTU: 9702})
		for _, fields := range []packet.HashFields{packet.HashAll, packet.HashUDPv4, packet.HashTCPv4, packet.HashIPv4} {
			err := r.SetRSS(ethdev.RSS{Key: pooltest.Noise(int(fields), 40), Fields: fields})
			if unsupported := pf == iavfsim.I40e && fields == packet.HashIPv4; errors.Is(err, errors.ErrUnsupported) != unsupported || err != nil && !unsupported {
				t.Fatalf("fields %#x: %v", fields, err)
			}
			rss, err := r.RSS()
			hasher, err2 := packet.NewHasher(rss.Key, rss.Fields)
			testenv.Must(t, err, err2)
			for size := 9724; size > 60; size -= 701 {
				frame, verdict := datagram(assigned, size), mbuf.ChecksumGood
				if size%2 == 1 {
					frame[size-1], verdict = 1, mbuf.ChecksumBad
				}
				hash, _ := hasher.Frame(frame)
				if got := r.receive(frame); !slices.Equal(got, []arrival{{int(rss.Table[hash%64]), string(frame), mbuf.VLAN{}, verdict}}) {
					t.Fatalf("fields %#x: a frame of %d bytes with the hash %#x arrived as %.20v", fields, size, hash, got)
				}
			}
		}
	})
}

// The model stops a queue that exceeds the adapter's limits.
func TestKeepsToTheLimitsOfSending(t *testing.T) {
	const headers, payload = 54, 4000
	r, host := newRig(t, iavfsim.Config{}, "", ethdev.Config{}), netip.MustParseAddr("192.0.2.1")
	if sent := r.send(pooltest.Packet(t, r.cache, pooltest.Frame(1, 14))); len(sent) != 1 {
		t.Errorf("a bare header left as %x", sent)
	}
	for _, mss := range []int{63, 256, 700, 1400} {
		for _, piece := range []int{20, 54, 99, 100, 101, 117, 200, 233, 2048} {
			frame := pooltest.Noise(piece, headers+payload)
			ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: other, Source: assigned, Type: packet.EtherTypeIPv4})
			packet.TCP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: host, Destination: host, Protocol: packet.ProtocolTCP, TTL: 1})).Encode(packet.TCPFields{})
			seed := ^packet.Checksum(slices.Concat(ip[12:20], []byte{0, 6, (20 + payload) >> 8, (20 + payload) & 0xff}))
			frame[50], frame[51] = byte(seed>>8), byte(seed)
			b := pooltest.Packet(t, r.cache, frame[:piece])
			for part := range slices.Chunk(frame[piece:], piece) {
				b.Chain(pooltest.Packet(t, r.cache, part))
			}
			b.SetUnfinishedChecksum(34, 16)
			b.SetSegmentSize(uint16(mss))
			var got []byte
			for waiting := []mbuf.Buf{b}; len(waiting) > 0 && r.model.Err() == nil; {
				waiting = waiting[r.tx.Send(waiting):]
				r.settle()
				for _, sent := range r.model.Collect() {
					if !packet.TCP(sent[34:]).ChecksumValid(host, host) {
						t.Fatalf("a wrong checksum in %x", sent)
					}
					got = append(got, sent[headers:]...)
				}
			}
			if !bytes.Equal(got, frame[headers:]) {
				t.Fatalf("frames of %d bytes from pieces of %d: %d bytes left: %v", mss, piece, len(got), r.model.Err())
			}
		}
	}
}

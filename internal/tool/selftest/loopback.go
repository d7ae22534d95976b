package selftest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var loopbackSuite = suite[*cable]{"loopback", openCable, []check[*cable]{
	{"frames", checkFrames},
	{"chained", checkChained},
	{"checksum", checkChecksum},
	{"vlan", checkVLAN},
	{"segmentation", checkSegmentation},
	{"jumbo", checkJumbo},
	{"rss", checkSpread},
	{"rules", checkVerdicts},
	{"compression", checkCompression},
	{"multi-packet", checkStrides},
	{"lro", checkMerging},
	{"tunnels", checkTunnels},
	{"timestamps", checkTimestamps},
}}

// cable joins the port under test to the one that gets its frames, which may be itself.
type cable struct{ from, to *port }

func openCable(s *step, rt *eal.Runtime) (_ *cable, err error) {
	if !s.Loopback {
		return nil, skip("needs --loopback")
	}
	c := new(cable)
	if c.from, err = openPort(s, rt, s.target); err != nil {
		return nil, err
	}
	c.to = c.from
	if peer := s.peer(s.target); peer != s.target {
		if c.to, err = openPort(s, rt, peer); err != nil {
			return nil, err
		}
		s.note("sending to %s", peer.name)
	}
	return c, c.awaitLinks(s)
}

func (c *cable) awaitLinks(s *step) error {
	if err := c.from.awaitLink(s); err != nil {
		return err
	}
	return c.to.awaitLink(s)
}

func (c *cable) Close() error { return errors.Join(c.to.Close(), c.from.Close()) }

// longest returns the size of the longest untagged frame to send, which both ends take.
func (c *cable) longest() int {
	return min(c.from.Info().MTU, c.to.Info().MTU, jumboMTU) + packet.EthernetLen
}

// transfer is one step's use of a cable.
type transfer struct {
	*cable
	cache  *mbuf.Cache
	tx     *ethdev.TxQueue
	rx     []*ethdev.RxQueue
	window int // how many packets are sent before their frames are awaited
	// inspect, unless nil, sees each packet of the test's that arrives.
	inspect func(queue int, b mbuf.Buf, frame []byte) error

	due               [][]byte // frames on their way, oldest first
	verified, dropped int
	received, bytes   uint64 // of every packet, the test's or not
}

// send sends probes, and checks the frames that arrive and the counters.
func (t *transfer) send(s *step, probes []probe) error {
	if err := t.awaitLinks(s); err != nil {
		return err
	}
	t.cache = t.from.Pool().NewCache()
	defer t.cache.Close()
	q, err := t.to.lease(t.cache)
	defer q.release()
	if err != nil {
		return err
	}
	if t.rx, t.tx = q.rx, q.tx[0]; t.from != t.to {
		if t.tx, err = t.from.LeaseTx(0, t.cache); err != nil {
			return err
		}
		defer t.tx.Release()
	}
	t.from.ResetStats()
	t.to.ResetStats()
	err = t.poll() // lets the driver fill new rings
	for burst := range slices.Chunk(probes, t.window) {
		if err == nil {
			err = t.sendBurst(s, burst)
		}
	}
	out, in := t.from.Stats(), t.to.Stats()
	s.note("%d frames verified; tx %d packets, %d bytes, %d dropped; rx %d packets, %d bytes, %d missed, %d errors",
		t.verified, out.TxPackets, out.TxBytes, out.TxDropped, in.RxPackets, in.RxBytes, in.RxMissed, in.RxErrors)
	if err != nil {
		return err
	}
	var size uint64
	for _, p := range probes {
		size += uint64(p.size)
	}
	// Cutting and tagging in software add packets and bytes; nothing else does.
	exact := !slices.ContainsFunc(probes, func(p probe) bool { return p.mss > 0 || p.vlan != 0 })
	switch {
	case out.TxDropped+in.RxMissed+in.RxErrors > 0:
		return errors.New("every frame arrived, but the counters show losses")
	case out.TxPackets < uint64(len(probes)) || out.TxPackets > uint64(t.verified+t.dropped) || out.TxBytes < size || exact && out.TxBytes != size:
		return fmt.Errorf("the counters do not show the %d packets and %d bytes that were sent", len(probes), size)
	case in.RxPackets != t.received || in.RxBytes != t.bytes:
		return fmt.Errorf("the counters do not show the %d packets and %d bytes that were received", t.received, t.bytes)
	}
	return nil
}

func (t *transfer) sendBurst(s *step, probes []probe) error {
	var unsent []mbuf.Buf
	defer func() { t.cache.Free(unsent...) }()
	for _, p := range probes {
		b, want, err := p.build(t.cache, t.from.Info().MAC, t.to.Info().MAC)
		if err != nil {
			return err
		}
		if unsent = append(unsent, b); p.dropped {
			t.dropped++
		} else {
			t.due = append(t.due, want...)
		}
	}
	err := s.await("it to arrive", func() (bool, error) {
		unsent = unsent[t.tx.Send(unsent):]
		err := t.poll()
		return len(unsent)+len(t.due) == 0, err
	})
	if err != nil {
		return fmt.Errorf("frame %d: %w", t.verified+1, err)
	}
	return nil
}

func (t *transfer) poll() (err error) {
	var burst [32]mbuf.Buf
	for queue, rx := range t.rx {
		for _, b := range burst[:rx.Receive(burst[:])] {
			if err == nil {
				err = t.verify(queue, b)
			}
			t.cache.Free(b)
		}
	}
	return err
}

func (t *transfer) verify(queue int, b mbuf.Buf) error {
	t.received++
	t.bytes += uint64(b.Len())
	bad := b.Checksum() == mbuf.ChecksumBad
	for _, frame := range onWire(t.cache, b) {
		if !isProbe(frame) {
			continue
		}
		if len(t.due) == 0 {
			return errors.New("a frame arrived twice")
		}
		if err := compare("what arrived", frame, t.due[0]); err != nil {
			return err
		}
		if bad {
			return errors.New("the device calls its right checksum bad")
		}
		if t.inspect != nil {
			if err := t.inspect(queue, b, frame); err != nil {
				return err
			}
		}
		t.due = t.due[1:]
		t.verified++
	}
	return nil
}

// series numbers count probes, which take each of the sizes in turn.
func series(count int, model probe, sizes ...int) (probes []probe) {
	for i := range count {
		model.number, model.size = i+1, sizes[i%len(sizes)]
		probes = append(probes, model)
	}
	return probes
}

// sendKinds sends probes over TCP and UDP, on IPv4 and IPv6. One burst has one
// kind, so that RSS cannot reorder it.
func (c *cable) sendKinds(s *step, model probe) error {
	const each = 16
	var probes []probe
	for kind := range 4 {
		model.tcp, model.ipv6 = kind&1 != 0, kind&2 != 0
		probes = append(probes, series(each, model, 80, 81, 300, c.longest())...)
	}
	return (&transfer{cable: c, window: each}).send(s, probes)
}

func (c *cable) noteEngine(s *step, offload mbuf.Offload) {
	if c.from.Info().Offloads&offload == 0 {
		s.note("done in software, as the device lacks this offload")
	}
}

// checkFrames sends enough to go round the rings eight times.
func checkFrames(s *step, c *cable) error {
	return (&transfer{cable: c, window: 16}).send(s, series(8*ringDepth, probe{}, 60, 61, 64, 128, 255, 512, c.longest()-1, c.longest()))
}

func checkChained(s *step, c *cable) error { return c.sendKinds(s, probe{pieces: c.longest()/5 | 1}) }

func checkChecksum(s *step, c *cable) error {
	c.noteEngine(s, mbuf.OffloadChecksum)
	return c.sendKinds(s, probe{checksum: true})
}

func checkVLAN(s *step, c *cable) error {
	c.noteEngine(s, mbuf.OffloadVLAN)
	return c.sendKinds(s, probe{vlan: 100, checksum: true})
}

func checkSegmentation(s *step, c *cable) error {
	c.noteEngine(s, mbuf.OffloadSegmentation)
	model := probe{tcp: true, checksum: true, mss: min(1200, c.longest()-100)}
	probes := series(4, model, 3000, 20001)
	model.ipv6 = true
	return (&transfer{cable: c, window: 1}).send(s, append(probes, series(4, model, 3000, 20001)...))
}

func checkJumbo(s *step, c *cable) error {
	mtu := min(jumboMTU, c.from.Info().MaxMTU, c.to.Info().MaxMTU)
	if mtu <= 1500 {
		return skip(fmt.Sprint("the largest MTU is ", mtu))
	}
	send := func() error {
		return (&transfer{cable: c, window: 4}).send(s, series(16, probe{}, 64, mtu/2, c.longest()))
	}
	if c.longest()-packet.EthernetLen >= mtu {
		return send()
	}
	return c.from.withMTU(mtu, func() error { return c.to.withMTU(mtu, send) })
}

// checkSpread holds the receiver's hashes and queues to Toeplitz in software.
func checkSpread(s *step, c *cable) error {
	return c.to.withRSS(func(rss ethdev.RSS) error {
		hasher, err := packet.NewHasher(rss.Key, rss.Fields)
		if err != nil {
			return err
		}
		probes := series(64, probe{}, 128)
		for i := range probes {
			probes[i].flow, probes[i].tcp, probes[i].ipv6 = uint16(i), i&1 != 0, i&2 != 0
		}
		return (&transfer{cable: c, window: 1, inspect: func(queue int, b mbuf.Buf, frame []byte) error {
			want, hashed := hasher.Frame(frame)
			if got, reported := b.RSSHash(); hashed && reported && got != want {
				return fmt.Errorf("its hash is %#x, not %#x", got, want)
			}
			if right := int(rss.Table[want%uint32(len(rss.Table))]); hashed && queue != right {
				return fmt.Errorf("it came to queue %d, not %d", queue, right)
			}
			return nil
		}}).send(s, probes)
	})
}

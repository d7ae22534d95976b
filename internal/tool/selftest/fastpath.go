package selftest

import (
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// receiveWith calls f while the receiving port is open with these keys, in place of the user's.
func (c *cable) receiveWith(keys string, config ethdev.Config, f func() error) error {
	p := c.to
	if p.target.Capabilities == nil {
		return skip("only a ConnectX has it")
	}
	if err := p.Close(); err != nil {
		return err
	}
	config.Pool = p.Pool()
	opened, err := ethdev.Open(p.rt, p.target.name+keys, config)
	if err == nil {
		p.Port = opened
		err = errors.Join(f(), p.Close())
	} else {
		err = skipUnsupported(err)
	}
	if failure := p.open(config.Pool, 1); failure != nil {
		return failure
	}
	return err
}

// sendFlood sends long bursts of many flows to a port of one queue, and checks their hashes.
func (c *cable) sendFlood(s *step, sizes ...int) error {
	rss, err := c.to.RSS()
	if err != nil {
		return err
	}
	hasher, err := packet.NewHasher(rss.Key, rss.Fields)
	if err != nil {
		return err
	}
	probes := series(4096, probe{}, sizes...)
	for i := range probes {
		probes[i].flow, probes[i].tcp, probes[i].vlan = uint16(i), i/100&1 != 0, uint16(i/150%3)
	}
	return (&transfer{cable: c, window: 256, inspect: func(_ int, b mbuf.Buf, frame []byte) error {
		want, _ := hasher.Frame(frame)
		if got, _ := b.RSSHash(); got != want || b.Checksum() != mbuf.ChecksumGood {
			return fmt.Errorf("its hash is %#x, not %#x, or its checksum is not called good", got, want)
		}
		return nil
	}}).send(s, probes)
}

func (c *cable) noteCompressed(s *step) uint64 {
	n := c.to.DeviceCounters()["rx_compressed"]
	s.note("%d frames had compressed completions", n)
	return n
}

func checkCompression(s *step, c *cable) error {
	return c.receiveWith(",vlan_strip=1", ethdev.Config{Depth: 512}, func() error {
		err := c.sendFlood(s, 64, 65, 80)
		if c.noteCompressed(s) == 0 && err == nil {
			return skip("every frame was right, but the adapter chose not to compress")
		}
		return err
	})
}

// checkStrides has short frames for compression, and then long ones for fillers.
func checkStrides(s *step, c *cable) error {
	return c.receiveWith(",mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=8", ethdev.Config{Depth: 4096}, func() error {
		defer c.noteCompressed(s)
		if err := c.sendFlood(s, 64, 65, 80); err != nil {
			return err
		}
		return c.sendFlood(s, 64, 256, 257, 700, c.longest()-packet.VLANLen)
	})
}

// checkMerging sends equal segments, so that cutting what arrives must give them again.
func checkMerging(s *step, c *cable) error {
	return c.receiveWith(",lro=1,lro_timeout_usec=32", ethdev.Config{}, func() error {
		model, merged := probe{tcp: true, checksum: true, mss: min(1200, c.longest()-100)}, 0
		var probes []probe
		for _, model.ipv6 = range []bool{false, true} {
			_, _, _, headers := model.layout()
			probes = append(probes, series(16, model, headers+2*model.mss, headers+40*model.mss)...)
		}
		err := (&transfer{cable: c, window: 1, inspect: func(_ int, b mbuf.Buf, _ []byte) error {
			merged += min(b.SegmentSize(), 1)
			return nil
		}}).send(s, probes)
		if s.note("%d frames were merged", merged); merged == 0 && err == nil {
			return errors.New("the adapter merged nothing")
		}
		return err
	})
}

func checkTunnels(s *step, c *cable) error {
	if !c.from.Info().CutsTunnels {
		s.note("cut in software, as the device lacks this offload")
	}
	for _, t := range []tunnel{{"VXLAN", 4789}, {"GRE", 0}, {"VXLAN on another port", 8472}} {
		var probes []probe
		for kind := range 6 {
			p := probe{number: kind + 1, size: 300, tcp: kind > 1, ipv6: kind&1 != 0, checksum: true, tunnel: t}
			if kind > 3 {
				p.size, p.mss = 9001, min(1200, c.longest()-150)
			}
			probes = append(probes, p)
		}
		if err := (&transfer{cable: c, window: 1}).send(s, probes); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}

// checkTimestamps lasts long enough for a wrong frequency to show.
func checkTimestamps(s *step, c *cable) error {
	const slack = 5 * time.Millisecond
	return c.receiveWith("", ethdev.Config{Timestamps: true}, func() error {
		if c.to.InSoftware().Timestamps {
			return skip("the adapter's clock cannot be read")
		}
		for range 5 {
			time.Sleep(40 * time.Millisecond)
			sent := time.Now()
			err := (&transfer{cable: c, window: 1, inspect: func(_ int, b mbuf.Buf, _ []byte) error {
				nanos, _ := b.Timestamp()
				delay, most := time.Unix(0, nanos).Sub(sent), time.Since(sent)
				if s.note("stamped %v after sending began, and seen after %v", delay, most); delay < -slack || delay > most+slack {
					return errors.New("its timestamp is not between those times")
				}
				return nil
			}}).send(s.quiet(), series(1, probe{}, 64))
			if err != nil {
				return err
			}
		}
		return nil
	})
}

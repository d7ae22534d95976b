package forward

import (
	"bytes"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/mbuf"
)

// soil fills every free buffer, as received packets would.
func soil(pool *mbuf.Pool) {
	cache, bufs := pool.NewCache(), make([]mbuf.Buf, pool.Size())
	defer cache.Close()
	bufs = bufs[:cache.AllocPackets(bufs, mbuf.NoPort, pool.DataRoom())]
	private := bytes.Repeat([]byte{0xff}, pool.DataRoom())
	for _, b := range bufs {
		copy(b.Bytes(), private)
	}
	cache.Free(bufs...)
}

func TestGeneratedFramesHoldNothingElse(t *testing.T) {
	for name, config := range map[string]Config{
		"txonly": {Mode: TxOnly}, "flowgen": {Mode: FlowGen}, "latency": {Mode: FlowGen, Latency: true},
		"multi-flow": {Mode: TxOnly, Traffic: Traffic{MultiFlow: true}}, "tx-first": {TxFirst: true},
	} {
		for _, segments := range [][]int{{58}, {64}, {65}, {1000}, {5000}, {100, 200}, {10, 100, 1, 300}} {
			config.Traffic.Segments = segments
			written := headersLen
			if config.Latency {
				written = stampedLen
			}
			check := func(t *testing.T, frames [][]byte) {
				for i, frame := range frames {
					if rest := frame[written:]; len(frame) != config.Traffic.frameLen() || bytes.Count(rest, []byte{0}) != len(rest) {
						t.Fatalf("frame %d is %x", i, frame)
					}
				}
			}
			t.Run(fmt.Sprint(name, segments, "in place"), func(t *testing.T) {
				r := newRig(t, 1, ethdev.Config{Depth: 64}, config)
				soil(r.ports[0].Pool())
				r.start()
				check(t, r.collect(0, DefaultBurst))
			})
			t.Run(fmt.Sprint(name, segments, "copied"), func(t *testing.T) {
				out := filepath.Join(t.TempDir(), "out.pcap")
				e := openEngine(t, PortConfig{}, config, "net_pcap0,tx_pcap="+out)
				if blank := e.blankPools[0] != nil; blank != (!config.TxFirst && config.Traffic.frameLen() > DefaultFrameLen) {
					t.Errorf("a blank pool: %v", blank)
				}
				soil(e.ports[0].Pool())
				onStreams(t, e, func(s *stream) {
					for range 10 { // so that buffers are used again, in other places
						s.poll()
					}
				})
				if err := e.ports[0].Close(); err != nil {
					t.Fatal(err)
				}
				frames := captest.Read(t, out)
				if check(t, frames); len(frames) < DefaultBurst {
					t.Errorf("only %d frames", len(frames))
				}
			})
		}
	}
}

func BenchmarkLongFrames(b *testing.B) {
	for _, length := range []int{256, 1500, 9000} {
		for _, pool := range []string{"blank", "port's"} {
			b.Run(fmt.Sprint(length, "/", pool), func(b *testing.B) {
				e := openEngine(b, PortConfig{}, Config{Mode: TxOnly, Traffic: Traffic{Segments: []int{length}}}, "net_null0")
				if pool != "blank" {
					clear(e.blankPools)
				}
				onStreams(b, e, func(s *stream) {
					for b.Loop() {
						s.poll()
					}
				})
				b.ReportMetric(float64(b.Elapsed()/time.Nanosecond)/float64(b.N*DefaultBurst), "ns/frame")
			})
		}
	}
}

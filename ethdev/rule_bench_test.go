package ethdev_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func openForBenchmark(b *testing.B, device ethdev.Backend) *ethdev.Port {
	port, err := ethdev.NewPort(porttest.Runtime(b), "net_fake", "", ethdev.Config{}, func(ethdev.Setup) (ethdev.Backend, error) { return device, nil })
	testenv.Must(b, err)
	return port
}

// BenchmarkReceiveWithRules receives packets that rules in software mark and count.
func BenchmarkReceiveWithRules(b *testing.B) {
	for _, rules := range []int{0, 1, 100, 10000} {
		b.Run(fmt.Sprint(rules), func(b *testing.B) {
			f, frame, next := newFake(), datagramTo(0), 0
			f.receiver = receiverFunc(func(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
				n, bytes = generate(q, bufs)
				for _, buf := range bufs[:n] {
					if next++; next >= rules {
						next = 0
					}
					data := buf.Bytes()
					copy(data, frame)
					data[29], data[36], data[37] = byte(next/1000), byte(next%1000>>8), byte(next%1000)
				}
				return n, bytes
			})
			port := openForBenchmark(b, f)
			for i := range rules {
				_, err := port.AddRule(connection(i))
				testenv.Must(b, err)
			}
			time.Sleep(time.Second) // for the rules to be merged
			cache, bufs := pooltest.Cache(b, port.Pool()), make([]mbuf.Buf, 32)
			rx, err := port.LeaseRx(0, cache)
			testenv.Must(b, err)
			defer rx.Release()
			for b.Loop() {
				cache.Free(bufs[:rx.Receive(bufs)]...)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(bufs)), "ns/packet")
		})
	}
}

// BenchmarkChangeRules adds that many rules one by one, and removes them again.
func BenchmarkChangeRules(b *testing.B) {
	for _, rules := range []int{1000, 10000, 60000} {
		b.Run(fmt.Sprint(rules), func(b *testing.B) {
			port := openForBenchmark(b, newFake())
			var adding time.Duration
			for b.Loop() {
				start := time.Now()
				for i := range rules {
					_, err := port.AddRule(connection(i))
					testenv.Must(b, err)
				}
				adding += time.Since(start)
				for _, id := range port.RuleIDs() {
					testenv.Must(b, port.RemoveRule(id))
				}
			}
			b.ReportMetric(float64(adding.Microseconds())/float64(b.N*rules), "µs/add")
			b.ReportMetric(float64((b.Elapsed()-adding).Microseconds())/float64(b.N*rules), "µs/remove")
		})
	}
}

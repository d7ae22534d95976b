package metrics

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

// scrape returns the values of what Prometheus's linter and parser accept, by
// name and then label values, with spaces between.
func scrape(t *testing.T, s *Server) map[string]float64 {
	t.Helper()
	reply, err := http.Get(fmt.Sprintf("http://%v/metrics", s.Addr()))
	testenv.Must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	testenv.Must(t, err)
	if problems, err := promlint.New(bytes.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	testenv.Must(t, err)
	values := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			key := name
			for _, label := range m.Label {
				key += " " + label.GetValue()
			}
			values[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
	}
	return values
}

func TestScrape(t *testing.T) {
	const odd = "a\"} 1\nb\\{c=\"é"
	rt := porttest.Runtime(t)
	own := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "own_sessions", Help: "Sessions."}, func() float64 { return 7 })
	s, err := Serve(rt, Config{Address: "0", Collectors: []prometheus.Collector{own}})
	testenv.Must(t, err)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Name: odd, Size: 256})
	testenv.Must(t, err)
	a, b, err := ringnet.OpenPair(rt, ringnet.Options{Name: odd}, ringnet.Options{Name: "\xff"}, ethdev.Config{Pool: pool, Depth: 8})
	testenv.Must(t, err)
	cache := pooltest.Cache(t, pool)
	tx, txErr := a.LeaseTx(0, cache)
	rx, rxErr := b.LeaseRx(0, cache)
	testenv.Must(t, txErr, rxErr)
	defer tx.Release()
	burst := make([]mbuf.Buf, 11)
	tx.SendOrDrop(burst[:cache.AllocPackets(burst, 0, 60)])
	cache.Free(burst[:rx.Receive(burst[:5])]...)
	rx.Release()

	check := func(wanted map[string]float64) map[string]float64 {
		values := scrape(t, s)
		for key, want := range wanted {
			if got, found := values[key]; !found || got != want {
				t.Errorf("%q is %v (found: %v), want %v", key, got, found, want)
			}
		}
		return values
	}
	check(map[string]float64{
		"gopmd_port_transmit_packets_total " + odd:                        8,
		"gopmd_port_transmit_bytes_total " + odd:                          480,
		`gopmd_port_receive_packets_total "\xff"`:                         5,
		`gopmd_port_receive_bytes_total "\xff"`:                           300,
		"gopmd_port_drops_total " + odd + " tx_full":                      3,
		"gopmd_port_drops_total " + odd + " tx_error":                     0,
		"gopmd_port_link_up " + odd:                                       1,
		"gopmd_pool_buffers " + odd:                                       256,
		"gopmd_pool_used_buffers " + odd:                                  3,
		"own_sessions":                                                    7,
		fmt.Sprint("gopmd_worker_busy_ratio ", rt.Config().CPUs[0], " 0"): 0,
	})
	testenv.Must(t, b.Close())
	if _, found := check(map[string]float64{"gopmd_port_link_up " + odd: 0})[`gopmd_port_link_up "\xff"`]; found {
		t.Error("a closed port is still reported")
	}
}

func TestOwnRegistryTimesWorkersOnlyOnceGathered(t *testing.T) {
	registry, rt := prometheus.NewPedanticRegistry(), porttest.Runtime(t)
	for name, rt := range map[string]*eal.Runtime{"a": rt, "b": porttest.Runtime(t)} {
		testenv.Must(t, prometheus.WrapRegistererWith(prometheus.Labels{"runtime": name}, registry).Register(NewCollector(rt)))
	}
	before, _ := eal.Shared[workers.Crew](rt).Usage()
	_, err := registry.Gather()
	if after, _ := eal.Shared[workers.Crew](rt).Usage(); err != nil || before != 0 || after == 0 {
		t.Errorf("watched for %v before a scrape and %v after: %v", before, after, err)
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"": "127.0.0.1:9876", "9100": "127.0.0.1:9100", " :9100\r\n": "127.0.0.1:9100", "0.0.0.0:1": "0.0.0.0:1", "[::]:1": "[::]:1",
		"localhost": "", "65536": "", ":": "", "::1": "", "-1": "", "http://localhost:1/metrics": "",
	} {
		if got, err := completeAddress(text); got != want || errors.As(err, new(*net.AddrError)) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestServerLifetime(t *testing.T) {
	rt := porttest.Runtime(t)
	s, err := Serve(rt, Config{Address: ":0"})
	if testenv.Must(t, err); !s.Addr().(*net.TCPAddr).IP.IsLoopback() {
		t.Errorf("listens on %v", s.Addr())
	}
	_, err = Serve(rt, Config{Address: s.Addr().String()})
	testenv.WantError(t, err, "choose another port")
	_, err = Serve(rt, Config{Address: "0", Collectors: []prometheus.Collector{NewCollector(rt)}})
	testenv.WantError(t, err, "Collectors[0]")
	testenv.Must(t, rt.Close())
	if err := s.listener.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the runtime left the listener open: %v", err)
	}
	testenv.Must(t, s.Close())
	if _, err := Serve(rt, Config{Address: "0"}); !errors.Is(err, eal.ErrClosed) {
		t.Errorf("serving a closed runtime: %v", err)
	}
}

func TestRuntimeOutlivesARunningScrape(t *testing.T) {
	rt, entered, closed := porttest.Runtime(t), make(chan struct{}), make(chan struct{})
	outlived := make(chan bool, 1)
	slow := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "slow", Help: "Slow."}, func() float64 {
		close(entered)
		select {
		case <-closed:
			outlived <- true
		case <-time.After(500 * time.Millisecond): // a Close that does not wait is done by now
			outlived <- false
		}
		return 0
	})
	s, err := Serve(rt, Config{Address: "0", Collectors: []prometheus.Collector{slow}})
	testenv.Must(t, err)
	conn, err := net.Dial("tcp", s.Addr().String())
	testenv.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	testenv.Must(t, err)
	<-entered
	testenv.Must(t, rt.Close())
	if close(closed); <-outlived {
		t.Error("a collector was still running when the runtime had closed")
	}
}

func TestDeviceCounters(t *testing.T) {
	n, rt := netlab.SilentPair(t, netlab.VethOptions{}), porttest.Runtime(t)
	s, err := Serve(rt, Config{Address: "0"})
	var port *ethdev.Port
	testenv.Must(t, err, n.Do(func() error {
		port, err = afpacket.Open(rt, afpacket.Options{Name: "p", Interface: "a"}, ethdev.Config{})
		return err
	}))
	cache := pooltest.Cache(t, port.Pool())
	tx, err := port.LeaseTx(0, cache)
	testenv.Must(t, err, port.WaitLink(t.Context()))
	defer tx.Release()
	porttest.Offer(t, tx, cache, make([]byte, 100))
	testenv.Eventually(t, "Linux counts the frame", func() bool { return scrape(t, s)["gopmd_port_device_total linux_tx_bytes p"] == 100 })
}

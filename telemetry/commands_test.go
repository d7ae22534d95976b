package telemetry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

func TestCounters(t *testing.T) {
	r := newRig(t, Config{}, ample)
	port := r.open("net_ring0", ethdev.Config{Depth: 8})
	cache := pooltest.Cache(t, r.pool)
	rx, rxErr := port.LeaseRx(0, cache)
	tx, txErr := port.LeaseTx(0, cache)
	testenv.Must(t, rxErr, txErr)
	defer rx.Release()
	defer tx.Release()
	burst := make([]mbuf.Buf, 11)
	tx.SendOrDrop(burst[:cache.AllocPackets(burst, 0, 60)])
	cache.Free(burst[:rx.Receive(burst[:5])]...)

	queues := func(first int) string { return fmt.Sprint("[", first, strings.Repeat(",0", 15), "]") }
	c, _ := r.dial()
	c.want(map[string]string{
		"/ethdev/stats,0": `{"/ethdev/stats":{"ipackets":5,"opackets":8,"ibytes":300,"obytes":480,"imissed":0,"ierrors":0,"oerrors":3,"rx_nombuf":0,` +
			`"q_ipackets":` + queues(5) + `,"q_opackets":` + queues(8) + `,"q_ibytes":` + queues(300) + `,"q_obytes":` + queues(480) + `,"q_errors":` + queues(0) + `}}`,
		"/ethdev/xstats,0,hide_zero=true": `{"/ethdev/xstats":{"rx_good_packets":5,"tx_good_packets":8,"rx_good_bytes":300,"tx_good_bytes":480,` +
			`"tx_errors":3,"tx_full_drops":3,"rx_q0_packets":5,"rx_q0_bytes":300,"tx_q0_packets":8,"tx_q0_bytes":480}}`,
		// Three are still in the ring.
		"/mempool/info,main": fmt.Sprintf(`{"/mempool/info":{"name":"main","size":256,"elt_size":2176,"populated_size":256,"total_cache_count":%d,"common_pool_count":%d}}`,
			r.pool.Cached(), 256-3-r.pool.Cached()),
	})
	if r.pool.Cached() < 8 {
		t.Errorf("%d buffers are cached, after 8 were freed", r.pool.Cached())
	}
}

func TestPortsAndPoolsComeAndGo(t *testing.T) {
	r := newRig(t, Config{}, ample)
	c, _ := r.dial()
	first := r.open("net_null0", ethdev.Config{})
	r.open("net_null1", ethdev.Config{})
	newPool := func(name string) (*mbuf.Pool, error) {
		return mbuf.NewPool(r.rt.Memory(), mbuf.PoolConfig{Name: name, Size: 16})
	}
	pool, err := newPool("")
	_, secondErr := newPool("")
	testenv.Must(t, err, secondErr)
	for name, want := range map[string]string{"main": "already open", "\xff": "UTF-8", strings.Repeat("n", 129): "128 bytes"} {
		_, err = newPool(name)
		testenv.WantError(t, err, want)
	}
	c.want(map[string]string{"/ethdev/list": `{"/ethdev/list":[0,1]}`, "/mempool/list": `{"/mempool/list":["main","pool0","pool1"]}`})
	testenv.Must(t, first.Close(), pool.Close())
	c.want(map[string]string{
		"/ethdev/list": `{"/ethdev/list":[1]}`, "/mempool/list": `{"/mempool/list":["main","pool1"]}`,
		"/ethdev/stats,0": `{"/ethdev/stats":null}`, "/mempool/info,pool0": `{"/mempool/info":{}}`,
		"/ethdev/link_status,0x1": `{"/ethdev/link_status":{"status":"UP","speed":0,"duplex":"full-duplex"}}`,
	})
	r.open("net_null2", ethdev.Config{})
	c.want(map[string]string{"/ethdev/list": `{"/ethdev/list":[0,1]}`})
}

func TestEveryQueueIsReported(t *testing.T) {
	r := newRig(t, Config{}, ample)
	r.open("net_null0", ethdev.Config{Queues: 1024})
	c, _ := r.dial()
	testenv.WantText(t, c.ask("/ethdev/xstats,0"), `"tx_error_drops"`, `"tx_q1023_bytes":0}}`)
	testenv.WantText(t, c.ask("/ethdev/stats,0"), `"q_errors":[0`+strings.Repeat(",0", 1023)+"]")
}

func TestWorkersAreTimedOnlyOnceAskedAbout(t *testing.T) {
	r := newRig(t, Config{}, ample)
	r.open("net_null0", ethdev.Config{})
	crew := eal.Shared[workers.Crew](r.rt)
	c, _ := r.dial()
	for name := range r.server.builtIn() {
		if name != "/eal/lcore/usage" && name != "/eal/lcore/info" {
			c.ask(name + ",0")
		}
	}
	c.want(map[string]string{"/eal/lcore/info": `{"/eal/lcore/info":null}`, "/eal/lcore/info,99999": `{"/eal/lcore/info":null}`})
	if watched, _ := crew.Usage(); watched != 0 {
		t.Fatalf("watched for %v, unasked", watched)
	}
	c.ask("/eal/lcore/usage")
	testenv.Must(t, r.server.Close())
	watched, _ := crew.Usage()
	if later, _ := crew.Usage(); watched == 0 || later != watched {
		t.Errorf("after Close, watched for %v and then %v", watched, later)
	}
}

// counting is a device each of whose counters rises by one at each reading.
type counting struct {
	n uint64
}

func (*counting) Info() ethdev.Info            { return ethdev.Info{MTU: 1500} }
func (*counting) Link() ethdev.Link            { return ethdev.Link{} }
func (*counting) Receiver(int) ethdev.Receiver { return nil }
func (*counting) Sender(int) ethdev.Sender     { return nil }
func (*counting) Stop() error                  { return nil }
func (*counting) Close() error                 { return nil }

func (c *counting) Counters() map[string]uint64 {
	c.n++
	return map[string]uint64{"rx_crc_errors": c.n, "rx_errors": c.n, "fifo_drops": c.n, "tx_q0_bytes": c.n}
}

func TestDeviceCountersNeverHideThePorts(t *testing.T) {
	r := newRig(t, Config{}, ample)
	_, err := ethdev.NewPort(r.rt, "net_counting", "", ethdev.Config{Pool: r.pool}, func(ethdev.Setup) (ethdev.Backend, error) { return new(counting), nil })
	testenv.Must(t, err)
	c, _ := r.dial()
	c.want(map[string]string{
		"/ethdev/xstats,0,hide_zero=true": `{"/ethdev/xstats":{"fifo_drops_device":1,"rx_crc_errors":1,"rx_errors_device":1,"tx_q0_bytes_device":1}}`,
	})
}

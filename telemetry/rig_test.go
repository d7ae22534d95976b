package telemetry

import (
	"encoding/json"
	"net"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	_ "github.com/gopmd/gopmd/pmd/net/ringnet"
)

// TestMain gives the example a RUNTIME_DIRECTORY.
func TestMain(m *testing.M) { testprog.Main(m) }

var ample = patience{testenv.Patience, testenv.Patience}

type rig struct {
	testing.TB
	rt     *eal.Runtime
	server *Server
	pool   *mbuf.Pool
}

// newRig serves a runtime that has a pool called "main".
func newRig(t testing.TB, config Config, waits patience) rig {
	testenv.RuntimeDirectory(t)
	rt := porttest.RuntimeWith(t, eal.Config{})
	server, err := serve(rt, config, waits)
	testenv.Must(t, err)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Name: "main", Size: 256, CacheSize: 16})
	testenv.Must(t, err)
	return rig{t, rt, server, pool}
}

func (r rig) open(device string, config ethdev.Config) *ethdev.Port {
	config.Pool = r.pool
	port, err := ethdev.Open(r.rt, device, config)
	testenv.Must(r, err)
	return port
}

type client struct {
	t testing.TB
	*net.UnixConn
}

// dial returns a client, and whether it was greeted.
func (r rig) dial() (client, bool) {
	conn, err := rundir.Dial("", 0, rundir.TelemetryNetwork, rundir.TelemetryName)
	testenv.Must(r, err)
	r.Cleanup(func() { conn.Close() })
	testenv.Must(r, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	_, err = conn.Read(make([]byte, 1024))
	return client{r.TB, conn}, err == nil
}

func (c client) ask(request string) string {
	c.t.Helper()
	_, err := c.Write([]byte(request))
	testenv.Must(c.t, err)
	reply := make([]byte, 2*longestMessage)
	n, err := c.Read(reply)
	if testenv.Must(c.t, err); n > longestMessage || !json.Valid(reply[:n]) {
		c.t.Fatalf("%.80q: a reply of %d bytes: %.200q", request, n, reply[:n])
	}
	return string(reply[:n])
}

func (c client) want(replies map[string]string) {
	c.t.Helper()
	for request, want := range replies {
		if got := c.ask(request); got != want {
			c.t.Errorf("%.80q:\n got %.400s\nwant %.400s", request, got, want)
		}
	}
}

package capture_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/telemetry/capture"
)

type program struct {
	*testing.T
	rt   *eal.Runtime
	pool *mbuf.Pool
}

func newProgram(t *testing.T, config eal.Config) program {
	dir, err := os.MkdirTemp("", "run")
	testenv.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	t.Setenv("RUNTIME_DIRECTORY", dir)
	config.Memory.Policy = hugepage.Never
	rt := porttest.RuntimeWith(t, config)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	testenv.Must(t, err)
	_, err = capture.Serve(rt, capture.Config{BufferSize: 1})
	testenv.Must(t, err)
	return program{t, rt, pool}
}

func (p program) open(name string, queues int) *ethdev.Port {
	port, err := ethdev.Open(p.rt, name, ethdev.Config{Pool: p.pool, Queues: queues})
	testenv.Must(p, err)
	return port
}

// forward sends back so many bursts, or if that is negative, all until the port closes.
func (p program) forward(port *ethdev.Port, queue, bursts int) error {
	cache := p.pool.NewCache()
	defer cache.Close()
	rx, err := port.LeaseRx(queue, cache)
	if err != nil {
		return err
	}
	defer rx.Release()
	tx, err := port.LeaseTx(queue, cache)
	if err != nil {
		return err
	}
	defer tx.Release()
	for burst := make([]mbuf.Buf, 32); bursts != 0 && rx.Err() == nil; bursts-- {
		tx.SendOrDrop(burst[:rx.Receive(burst)])
	}
	return nil
}

func everything(port string) capwire.Request {
	return capwire.Request{Ports: []string{port}, Rx: true, Tx: true, SnapLen: capwire.MaxSnapLen}
}

func (p program) dial(request capwire.Request) *capwire.Client {
	p.Helper()
	client, err := capwire.Dial(p.Context(), "", 0, request)
	testenv.Must(p, err)
	p.Cleanup(func() { client.Close() })
	return client
}

func (p program) refused(request capwire.Request, parts ...string) {
	p.Helper()
	_, err := capwire.Dial(p.Context(), "", 0, request)
	testenv.WantError(p, err, parts...)
}

func (p program) readAll(client *capwire.Client) (captured, dropped uint64) {
	p.Helper()
	for {
		record, err := client.Next()
		testenv.Must(p, err)
		if dropped += record.Lost; record.Kind == capwire.End {
			return captured, dropped
		}
		if record.Kind < capwire.Closed {
			captured++
		}
	}
}

func TestStalledReaderLosesOnlyCountedCopies(t *testing.T) {
	for name, end := range map[string]func(program, *ethdev.Port, *capwire.Client){
		"stop":          func(_ program, _ *ethdev.Port, c *capwire.Client) { c.Stop() },
		"close port":    func(p program, port *ethdev.Port, _ *capwire.Client) { testenv.Must(p, port.Close()) },
		"close runtime": func(p program, _ *ethdev.Port, _ *capwire.Client) { testenv.Must(p, p.rt.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			const bursts, packets = 1000, 2 * 1000 * 32
			p := newProgram(t, eal.Config{})
			port := p.open("net_null0", 2)
			client := p.dial(everything(""))
			testenv.Must(t, p.forward(port, 0, bursts), p.forward(port, 1, bursts))
			end(p, port, client)
			captured, dropped := p.readAll(client)
			if sent := port.Stats().TxPackets; sent != packets || captured+dropped != 2*packets || captured == 0 || dropped == 0 {
				t.Errorf("%d forwarded, %d captured, %d dropped", sent, captured, dropped)
			}
		})
	}
}

func TestCountLeavesOutLaterDrops(t *testing.T) {
	p := newProgram(t, eal.Config{})
	port := p.open("net_null0", 1)
	request := everything("")
	request.Count = 40
	client := p.dial(request)
	testenv.Must(t, p.forward(port, 0, 1000))
	if captured, dropped := p.readAll(client); captured != 40 || dropped != 0 {
		t.Errorf("%d captured, %d dropped", captured, dropped)
	}
}

func TestCapturesComeAndGoUnderLoad(t *testing.T) {
	p := newProgram(t, eal.Config{})
	for round := range 6 {
		port := p.open("net_null0", 1)
		var running sync.WaitGroup
		running.Go(func() {
			if err := p.forward(port, 0, -1); err != nil {
				t.Error(err)
			}
		})
		for turn := range 3 {
			client := p.dial(everything("0"))
			first, err := client.Next()
			if err != nil || first.Kind == capwire.End || len(first.Data) != 64 {
				t.Errorf("got %+v, %v", first, err)
			}
			if turn == 2 {
				running.Go(func() { port.Close() })
			}
			if turn < 2 || round%2 == 0 {
				client.Stop()
			}
			p.readAll(client)
		}
		running.Wait()
	}
}

func TestVanishedReaderFreesThePort(t *testing.T) {
	p := newProgram(t, eal.Config{})
	p.open("net_null0", 1)
	first := p.dial(everything(""))
	p.refused(everything(""), "net_null0", "already being captured")
	first.Close()
	testenv.Eventually(t, "another capture starts", func() bool {
		client, err := capwire.Dial(context.Background(), "", 0, everything(""))
		return err == nil && client.Close() == nil
	})
}

func TestChoosingAPort(t *testing.T) {
	p := newProgram(t, eal.Config{})
	p.refused(everything(""), "no open port")
	for i := range 17 {
		if port := p.open(fmt.Sprint("net_null", i), 1); int(port.ID()) != i {
			t.Fatalf("%s is port %d", port.Name(), port.ID())
		}
	}
	p.refused(everything(""), `0 "net_null0", 1 "net_null1"`)
	p.refused(everything("eth\n0"), `no port "eth\n0"`, `1 "net_null1"`)
	for i := range 16 {
		if got := p.dial(everything(fmt.Sprintf([]string{"%d", " NET_null%d "}[i%2], i))).Sources[0]; got != fmt.Sprint("net_null", i) {
			t.Errorf("port %d is %s", i, got)
		}
	}
	p.refused(everything("16"), "16 captures", "limit")
}

func TestBadRequests(t *testing.T) {
	newProgram(t, eal.Config{}).open("net_null0", 1)
	for request, want := range map[string]string{
		`{"version":1}`:                        "version 2",
		`{"version":2,"rx":true,"snaplen":-1}`: "snap length",
		`{"version":2,"snaplen":1}`:            "direction",
		"hello":                                "JSON",
		strings.Repeat(" ", capwire.MaxRequest) + `{"rx":no}`: "short line",
	} {
		conn, err := rundir.Dial("", 0, rundir.CaptureNetwork, rundir.CaptureName)
		testenv.Must(t, err)
		fmt.Fprintln(conn, request)
		reply, err := capwire.ReadLine[capwire.Reply](bufio.NewReader(conn))
		testenv.Must(t, err, conn.Close())
		testenv.WantError(t, errors.New(reply.Error), want)
	}
}

func TestSocketLastsAsLongAsTheRuntime(t *testing.T) {
	exists := func() bool {
		_, err := os.Stat(filepath.Join(rundir.Dir(""), rundir.CaptureName))
		return err == nil
	}
	if newProgram(t, eal.Config{NoTelemetry: true}); exists() {
		t.Error("there is a socket in spite of NoTelemetry")
	}
	p := newProgram(t, eal.Config{})
	silent, err := rundir.Dial("", 0, rundir.CaptureNetwork, rundir.CaptureName)
	testenv.Must(t, err)
	defer silent.Close()
	_, err = capture.Serve(p.rt, capture.Config{BufferSize: -1})
	testenv.WantError(t, err, "BufferSize")
	testenv.Must(t, p.rt.Close())
	if _, err := capture.Serve(p.rt, capture.Config{}); !errors.Is(err, eal.ErrClosed) || exists() {
		t.Errorf("after Close: %v, and a socket: %v", err, exists())
	}
}

func TestClosingTheServerRemovesItsSocket(t *testing.T) {
	p := newProgram(t, eal.Config{})
	server, err := capture.Serve(p.rt, capture.Config{})
	testenv.Must(t, err)
	_, err = os.Stat(server.Path())
	testenv.Must(t, err, server.Close(), server.Close())
	if _, err := os.Stat(server.Path()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}
}

func TestRefusalPassesNoEscapes(t *testing.T) {
	p := newProgram(t, eal.Config{})
	l, err := rundir.Listen("odd", rundir.CaptureNetwork, rundir.CaptureName)
	testenv.Must(t, err)
	defer l.Close()
	go func() {
		if conn, err := l.AcceptUnix(); err == nil {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			fmt.Fprintln(conn, `{"error":"no\u001b[2J"}`)
			conn.Close()
		}
	}()
	_, err = capwire.Dial(p.Context(), "odd", 0, everything(""))
	testenv.WantError(t, err, `"no\x1b[2J"`)
}

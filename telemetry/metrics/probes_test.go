package metrics

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

func TestProbes(t *testing.T) {
	var now atomic.Int64
	rt := porttest.RuntimeWith(t, eal.Config{CPUs: []int{0, 1}, Unpinned: true, Memory: hugepage.Config{Policy: hugepage.Never},
		Clock: func() time.Duration { return time.Duration(now.Load()) }})
	s, err := Serve(rt, Config{Address: "0"})
	testenv.Must(t, err)
	check := func(path, want string) {
		t.Helper()
		reply, err := http.Get(fmt.Sprintf("http://%v%s", s.Addr(), path))
		testenv.Must(t, err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		if got := fmt.Sprintf("%d %s", reply.StatusCode, text); err != nil || got != want+"\n" {
			t.Errorf("%s: got %q, %v; want %q", path, got, err, want)
		}
	}
	port, err := ringnet.Open(rt, ringnet.Options{Name: "a\nb"}, ethdev.Config{})
	testenv.Must(t, err)
	check("/healthz", "200 ok")
	check("/readyz", "503 no worker is running")

	// Worker 0 turns when it is told to, and 1 sleeps.
	ctx, stop := context.WithCancel(t.Context())
	turn, waiting, done := make(chan struct{}), make(chan struct{}, 2), make(chan error)
	go func() {
		done <- rt.Run(ctx, func(w *eal.Worker) error {
			if w.Index() == 1 {
				w.Offline(func() { waiting <- struct{}{}; <-ctx.Done() })
				return nil
			}
			for w.Running() && ctx.Err() == nil {
				waiting <- struct{}{}
				<-turn
			}
			return nil
		})
	}()
	for range 2 {
		<-waiting
	}
	check("/readyz", "200 ok")
	testenv.Must(t, port.SetLinkUp(false))
	const down = `503 port "a\nb": the link is down: the program has set it down`
	check("/readyz", down)
	member, err := port.LeaseAll(pooltest.Cache(t, port.Pool()))
	testenv.Must(t, err)
	check("/readyz", "200 ok")
	member.Release()
	check("/readyz", down)
	testenv.Must(t, port.SetLinkUp(true))

	check("/healthz", "200 ok")
	now.Add(int64(4 * time.Second))
	check("/healthz", "200 ok")
	now.Add(int64(3 * time.Second))
	check("/healthz", "503 worker 0 has made no turn for 7s")
	turn <- struct{}{}
	<-waiting
	now.Add(int64(time.Hour))
	check("/healthz", "200 ok")

	stop()
	close(turn)
	testenv.Must(t, <-done)
	check("/readyz", "503 no worker is running")
}

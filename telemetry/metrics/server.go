package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/gopmd/gopmd/eal"
)

const (
	defaultPort    = "9876" // that of DPDK's dpdk-telemetry-exporter.py
	loopback       = "127.0.0.1"
	maxConnections = 64
	maxHeader      = 16 << 10
	patience       = 10 * time.Second // with a request, and with its reply
	closePatience  = 5 * time.Second  // with a scrape that is running
)

// Config describes a Server. Every zero field has a default.
type Config struct {
	// Address is HOST:PORT, :PORT or PORT, by default 9876. Without a host it
	// means 127.0.0.1; write 0.0.0.0 or [::] to let other machines in, which need
	// no password. Port 0 takes a free one.
	Address string
	// Collectors are the program's own, to be served as well.
	Collectors []prometheus.Collector
}

// Server is an HTTP server of /metrics, /healthz and /readyz. It is safe for concurrent use.
type Server struct {
	listener  net.Listener
	http      *http.Server
	collector *collector
	clients   sync.WaitGroup
	stopped   chan struct{} // closed once nothing listens and no scrape runs

	mu     sync.Mutex
	forget func() // undoes Runtime.OnClose
}

// Serve serves the metrics of the runtime, of the process and of Go itself at
// /metrics, [Liveness] at /healthz and [Readiness] at /readyz, until the Server or
// the runtime is closed. The error for a malformed address wraps a [*net.AddrError].
func Serve(rt *eal.Runtime, config Config) (*Server, error) {
	s, err := serve(rt, config)
	if err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	return s, nil
}

func serve(rt *eal.Runtime, config Config) (*Server, error) {
	address, err := completeAddress(config.Address)
	if err != nil {
		return nil, err
	}
	s := &Server{collector: newCollector(rt), stopped: make(chan struct{})}
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.collector, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for i, c := range config.Collectors {
		if err := registry.Register(c); err != nil {
			return nil, fmt.Errorf("Config.Collectors[%d]: %w", i, err)
		}
	}
	errorLog := log.New(warnings{rt}, "", 0)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError}))
	routes.Handle("GET /healthz", Liveness(rt))
	routes.Handle("GET /readyz", Readiness(rt))
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	s.http = &http.Server{Handler: routes, ErrorLog: errorLog, MaxHeaderBytes: maxHeader, ReadTimeout: patience, WriteTimeout: patience,
		ConnState: s.countClients}

	if s.listener, err = net.Listen("tcp", address); errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w: choose another port, or 0 for a free one", err)
	} else if err != nil {
		return nil, err
	}
	s.mu.Lock() // the runtime may call Close at once
	defer s.mu.Unlock()
	if s.forget, err = rt.OnClose(s.Close); err != nil {
		return nil, errors.Join(err, s.listener.Close())
	}
	go func() {
		defer close(s.stopped)
		defer s.clients.Wait()
		if err := s.http.Serve(netutil.LimitListener(s.listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			errorLog.Print("no longer serving: ", err)
		}
	}()
	return s, nil
}

// countClients hears of a new client within Serve, and of a closed one after its
// handler has returned.
func (s *Server) countClients(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.clients.Add(1)
	case http.StateClosed:
		s.clients.Done()
	default:
	}
}

func completeAddress(text string) (string, error) {
	address := cmp.Or(strings.TrimSpace(text), defaultPort)
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", &net.AddrError{Addr: fmt.Sprintf("%.80q", text), Err: "write a port up to 65535, as in 9876, or a host and a port, as in 0.0.0.0:9876 or [::1]:9876"}
	}
	return net.JoinHostPort(cmp.Or(host, loopback), port), nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops listening and hangs up on every client. It waits for scrapes that
// are running, so that no collector outlives the runtime's memory, and returns an
// error if one takes five more seconds.
func (s *Server) Close() error {
	s.mu.Lock()
	s.forget()
	s.mu.Unlock()
	err := s.http.Close()
	defer s.collector.meter.Stop()
	select {
	case <-s.stopped:
		return err
	case <-time.After(closePatience):
		return errors.New("metrics: a collector has not returned; it must not block, nor call Close")
	}
}

// warnings takes the lines that the HTTP server logs.
type warnings struct{ rt *eal.Runtime }

func (w warnings) Write(line []byte) (int, error) {
	logger := w.rt.Logger("metrics")
	logger.Warn().Msgf("%q", strings.TrimSpace(string(line)))
	return len(line), nil
}

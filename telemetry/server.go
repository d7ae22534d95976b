// Package telemetry answers questions about a running program on a Unix socket,
// in the protocol of DPDK's telemetry library, so that dpdk-telemetry.py,
// "gopmd top" and "gopmd query" can read its ports, pools, workers, counters and
// accelerators.
//
// A program calls [Serve] once, and may add commands of its own with [Handle].
// Only its own user and root can connect. The packet path does no extra work,
// except that workers time their turns for five minutes after a query of their usage.
//
// Package metrics serves the same figures to Prometheus. See docs/telemetry.md.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/workers"
)

const (
	defaultClients = 32
	acceptPause    = 100 * time.Millisecond // after a failure, such as too many open files
)

// patience is how long a reply waits for its reader, and Close for a command.
type patience struct{ reply, command time.Duration }

// Config describes a Server. Every zero field has a default.
type Config struct {
	// MaxClients is how many may be connected at once: 32 by default. The server
	// hangs up on any more.
	MaxClients int
}

// Server is a runtime's telemetry socket. It is safe for concurrent use.
type Server struct {
	rt         *eal.Runtime
	log        zerolog.Logger
	meter      *workers.Meter
	patience   patience
	path       string
	maxMessage int

	hangUp  func()
	stopped chan struct{} // closed once the socket is gone and no command runs

	mu       sync.Mutex
	forget   func() // undoes Runtime.OnClose
	commands map[string]command
}

// Serve makes the socket where dpdk-telemetry.py looks for the runtime's
// FilePrefix, and answers there until the Server or the runtime is closed. It
// finds ports and pools by itself, whenever they are opened.
//
// If the runtime has NoTelemetry set, the Server is usable but has no socket.
func Serve(rt *eal.Runtime, config Config) (*Server, error) {
	s, err := serve(rt, config, patience{reply: 5 * time.Second, command: 5 * time.Second})
	if err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	return s, nil
}

func serve(rt *eal.Runtime, config Config, waits patience) (*Server, error) {
	if config.MaxClients < 0 {
		return nil, fmt.Errorf("MaxClients is %d: choose 1 or more, or 0 for the default", config.MaxClients)
	}
	s := &Server{rt: rt, log: rt.Logger("telemetry"), patience: waits, stopped: make(chan struct{}),
		meter: workers.NewMeter(eal.Shared[workers.Crew](rt), workers.Hold)}
	s.commands = s.builtIn()
	s.addAccelerators("cryptodev")
	s.addAccelerators("regexdev")
	if rt.Config().NoTelemetry {
		return s, nil
	}
	listener, err := rundir.Listen(rt.Config().FilePrefix, rundir.TelemetryNetwork, rundir.TelemetryName)
	if err != nil {
		return nil, err
	}
	s.maxMessage = widen(listener) // each client's socket will allow the same
	ctx, cancel := context.WithCancel(context.Background())
	s.path, s.hangUp = listener.Addr().String(), func() { cancel(); listener.Close() }
	s.mu.Lock() // the runtime may call Close at once
	defer s.mu.Unlock()
	if s.forget, err = rt.OnClose(s.Close); err != nil {
		s.hangUp()
		return nil, err
	}
	go s.accept(ctx, listener, cmp.Or(config.MaxClients, defaultClients))
	s.log.Debug().Str("socket", s.path).Msg("serving")
	return s, nil
}

// Path returns the socket's path, which is empty under NoTelemetry.
func (s *Server) Path() string { return s.path }

// Close removes the socket and hangs up on its clients. It waits for commands
// that are running, and returns an error if one takes five more seconds.
func (s *Server) Close() error {
	if s.path == "" {
		return nil
	}
	s.mu.Lock()
	s.forget()
	s.mu.Unlock()
	s.hangUp()
	defer s.meter.Stop()
	select {
	case <-s.stopped:
		return nil
	case <-time.After(s.patience.command):
		return errors.New("telemetry: a command has not returned; it must not block, nor call Close")
	}
}

func (s *Server) accept(ctx context.Context, listener *rundir.Listener, maxClients int) {
	var clients sync.WaitGroup
	defer close(s.stopped)
	defer clients.Wait()
	seats := make(chan struct{}, maxClients)
	log := s.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			log.Warn().Err(err).Msg("cannot accept a client")
			time.Sleep(acceptPause)
			continue
		}
		select {
		case seats <- struct{}{}:
			clients.Go(func() {
				defer conn.Close()
				defer func() { <-seats }()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				s.converse(conn)
			})
		default:
			log.Warn().Int("clients", maxClients).Msg("turning a client away, as no more may be connected")
			conn.Close()
		}
	}
}

// converse lets a client be silent for as long as it likes, as one at a prompt
// is, but not leave replies unread.
func (s *Server) converse(conn *net.UnixConn) {
	widen(conn)
	request, send := make([]byte, maxRequest), s.sendMessage
	for err := s.write(conn, s.greeting()); err == nil; {
		var n int
		if n, err = conn.Read(request); err != nil {
			return
		}
		if text := string(request[:n]); text != rundir.PartsRequest {
			err = send(conn, s.answer(text))
		} else {
			send, err = s.sendParts, s.write(conn, fmt.Appendf(nil, "{%q:true}", text))
		}
	}
}

// Package capture lets "gopmd capture" record the packets of a running program.
//
// A program opts in by calling [Serve]. Until somebody captures, that costs the
// packet path nothing. During a capture, workers copy packets into buffers of
// the capture's own, and never wait: what finds no room is counted and left out
// of the capture, and is forwarded all the same. See docs/capture.md.
package capture

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
	"github.com/gopmd/gopmd/internal/monitor/rundir"
)

const (
	defaultBufferSize = 16 << 20
	maxBufferSize     = 1 << 30
	maxCaptures       = 16
	requestPatience   = 10 * time.Second
	// closeGrace is how long readers get, when the runtime closes, for the packets that wait.
	closeGrace = time.Second
)

// Config describes the service. The zero value works.
type Config struct {
	// BufferSize is how many bytes of packets may wait for one capture's reader:
	// 16 MiB by default, at most 1 GiB. The captured queues share it equally,
	// each taking a power of two and at least 256 KiB. It comes from the Go heap
	// when a capture starts, with a quarter more for bookkeeping.
	BufferSize int
}

// Server is a runtime's capture socket. It is safe for concurrent use.
type Server struct {
	path       string
	stop       func() error // nil without a socket
	forget     func()
	rt         *eal.Runtime
	log        zerolog.Logger
	bufferSize int
	places     chan struct{} // has an element for each capture that holds memory
	running    sync.WaitGroup
}

// Serve offers all the runtime's ports for capture, those opened later too, until
// the Server or the runtime is closed. It listens in the background on a socket that
// is named by the runtime's FilePrefix and open only to this user and root.
//
// If the runtime has NoTelemetry set, the Server has no socket.
func Serve(rt *eal.Runtime, config Config) (*Server, error) {
	if config.BufferSize < 0 || config.BufferSize > maxBufferSize {
		return nil, fmt.Errorf("capture: BufferSize is %d; give up to %d bytes, or 0 for the default", config.BufferSize, maxBufferSize)
	}
	if rt.Config().NoTelemetry {
		return new(Server), nil
	}
	listener, err := rundir.Listen(rt.Config().FilePrefix, rundir.CaptureNetwork, rundir.CaptureName)
	if err != nil {
		return nil, fmt.Errorf("capture: %w", err)
	}
	s := &Server{rt: rt, log: rt.Logger("capture"), bufferSize: cmp.Or(config.BufferSize, defaultBufferSize), places: make(chan struct{}, maxCaptures)}
	ctx, cancel := context.WithCancel(context.Background())
	s.running.Go(func() { s.accept(ctx, listener) })
	s.path = listener.Addr().String()
	s.stop = sync.OnceValue(func() error {
		cancel()
		defer s.running.Wait()
		return listener.Close()
	})
	if s.forget, err = rt.OnClose(s.stop); err != nil {
		return nil, errors.Join(err, s.stop())
	}
	return s, nil
}

// Path returns the socket's path, which is empty under NoTelemetry.
func (s *Server) Path() string { return s.path }

// Close removes the socket and ends the captures that are running.
func (s *Server) Close() error {
	if s.stop == nil {
		return nil
	}
	s.forget()
	return s.stop()
}

func (s *Server) accept(ctx context.Context, listener *rundir.Listener) {
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err == nil {
			s.running.Go(func() { s.serve(ctx, conn) })
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second): // descriptors may have run out
			s.log.Warn().Err(err).Msg("accepting a capture")
		}
	}
}

func (s *Server) serve(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	// Setting a deadline fails only on a closed connection.
	defer context.AfterFunc(ctx, func() {
		_ = conn.CloseRead()
		_ = conn.SetWriteDeadline(time.Now().Add(closeGrace))
	})()
	_ = conn.SetReadDeadline(time.Now().Add(requestPatience))
	request, err := capwire.ReadLine[capwire.Request](bufio.NewReader(conn))
	_ = conn.SetReadDeadline(time.Time{})
	if err != nil {
		err = fmt.Errorf("the request is not a short line of JSON: %w", err)
	} else {
		err = s.capture(ctx, conn, request)
	}
	if err != nil {
		_ = json.NewEncoder(conn).Encode(capwire.Reply{Error: err.Error()}) // the peer may have left
	}
}

// capture returns an error if the capture cannot start, and otherwise sees it through.
func (s *Server) capture(ctx context.Context, conn *net.UnixConn, request capwire.Request) error {
	if err := check(request); err != nil {
		return err
	}
	port, err := findPort(ethdev.Ports(s.rt), request.Port)
	if err != nil {
		return err
	}
	select {
	case s.places <- struct{}{}:
		defer func() { <-s.places }()
	default:
		return fmt.Errorf("%d captures are running, which is the limit; end one first", maxCaptures)
	}
	tap, err := port.Mirror(ethdev.MirrorConfig{Rx: request.Rx, Tx: request.Tx, SnapLen: request.SnapLen, BufferSize: s.bufferSize})
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	// The port is let go at once, even if the stream is stuck in a write.
	context.AfterFunc(ctx, tap.Close)
	s.running.Go(func() {
		<-tap.Done()
		end()
	})
	s.running.Go(func() {
		_, _ = io.Copy(io.Discard, conn) // however this ends, so does the capture
		end()
	})

	s.log.Debug().Str("port", port.Name()).Msg("capture started")
	out := &stream{conn: conn, tap: tap, limit: request.Count}
	if out.err = json.NewEncoder(conn).Encode(capwire.Reply{Port: port.Name()}); out.err == nil {
		out.follow(ctx)
	}
	tap.Close()
	out.finish()
	s.log.Debug().Str("port", port.Name()).Err(out.err).Msg("capture ended")
	return nil
}

func check(request capwire.Request) error {
	switch {
	case request.Version != capwire.Version:
		return fmt.Errorf("the program speaks version %d of the capture protocol, not %d; use the gopmd of its release", capwire.Version, request.Version)
	case request.SnapLen < 1 || request.SnapLen > capwire.MaxSnapLen:
		return fmt.Errorf("the snap length is %d; give 1 to %d", request.SnapLen, capwire.MaxSnapLen)
	case !request.Rx && !request.Tx:
		return errors.New("no direction is chosen; ask for rx, tx or both")
	}
	return nil
}

// findPort takes a name, a number, or nothing if there is only one port.
func findPort(ports []*ethdev.Port, wanted string) (*ethdev.Port, error) {
	if len(ports) == 0 {
		return nil, errors.New("the program has no open port")
	}
	if wanted = strings.TrimSpace(wanted); wanted == "" && len(ports) == 1 {
		return ports[0], nil
	}
	number, notNumber := strconv.Atoi(wanted)
	var near *ethdev.Port
	var list []string
	for _, port := range ports {
		name := port.Name()
		if name == wanted {
			return port, nil
		}
		// A PCI address may lack its domain.
		if notNumber == nil && number == int(port.ID()) || strings.EqualFold(name, wanted) || strings.EqualFold(name, "0000:"+wanted) {
			near = port
		}
		list = append(list, fmt.Sprintf("%d %q", port.ID(), name))
	}
	switch {
	case near != nil:
		return near, nil
	case wanted == "":
		return nil, fmt.Errorf("give the number or name of a port: %s", strings.Join(list, ", "))
	default:
		return nil, fmt.Errorf("there is no port %.80q; the program has %s", wanted, strings.Join(list, ", "))
	}
}

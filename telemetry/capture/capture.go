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
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
	"github.com/gopmd/gopmd/internal/monitor/cbpf"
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
	// 16 MiB by default, at most 1 GiB. The captured ports share it equally, and so
	// do a port's queues, each taking a power of two and at least 256 KiB. It comes
	// from the Go heap when a capture starts, with a quarter more for bookkeeping.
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
	request, err := capwire.ReadLine[capwire.Request](bufio.NewReaderSize(conn, capwire.MaxRequest))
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
	if request.Version != capwire.Version {
		return fmt.Errorf("the program speaks version %d of the capture protocol, not %d; use the gopmd of its release", capwire.Version, request.Version)
	}
	all := ethdev.Ports(s.rt)
	if request.List {
		return json.NewEncoder(conn).Encode(capwire.Reply{Ports: describe(all)})
	}
	config, err := mirrorConfig(request)
	if err != nil {
		return err
	}
	chosen, err := capwire.Select(describe(all), request.Ports...)
	if err != nil {
		return err
	}
	var ports []*ethdev.Port
	for _, i := range chosen {
		ports = append(ports, all[i])
	}
	select {
	case s.places <- struct{}{}:
		defer func() { <-s.places }()
	default:
		return fmt.Errorf("%d captures are running, which is the limit; end one first", maxCaptures)
	}
	out := &stream{conn: conn, ports: len(ports), limit: request.Count}
	if err := s.attach(out, ports, config); err != nil {
		out.detach()
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	// The ports are let go at once, even if the stream is stuck in a write.
	context.AfterFunc(ctx, out.detach)
	s.running.Go(func() {
		_, _ = io.Copy(io.Discard, conn) // however this ends, so does the capture
		end()
	})

	s.log.Debug().Strs("ports", request.Ports).Msg("capture started")
	if out.err = json.NewEncoder(conn).Encode(capwire.Reply{Ports: describe(ports)}); out.err == nil {
		out.follow(ctx)
	}
	out.detach()
	out.finish()
	s.log.Debug().Strs("ports", request.Ports).Err(out.err).Msg("capture ended")
	return nil
}

func describe(ports []*ethdev.Port) (list []capwire.Port) {
	for _, port := range ports {
		list = append(list, capwire.Port{ID: port.ID(), Name: port.Name()})
	}
	return list
}

func mirrorConfig(request capwire.Request) (ethdev.MirrorConfig, error) {
	config := ethdev.MirrorConfig{Rx: request.Rx, Tx: request.Tx, Drops: request.Drops || request.OnlyDrops, OnlyDrops: request.OnlyDrops, SnapLen: request.SnapLen}
	switch {
	case request.SnapLen < 1 || request.SnapLen > capwire.MaxSnapLen:
		return config, fmt.Errorf("the snap length is %d; give 1 to %d", request.SnapLen, capwire.MaxSnapLen)
	case !request.Rx && !request.Tx:
		return config, errors.New("no direction is chosen; ask for rx, tx or both")
	case request.Filter != nil:
		program, err := cbpf.Check(request.Filter)
		if err != nil {
			return config, fmt.Errorf("the filter is refused: %w", err)
		}
		config.Filter = program.Match
	}
	return config, nil
}

// attach gives the stream a mirror of each port, and one of the program's own drops.
func (s *Server) attach(out *stream, ports []*ethdev.Port, config ethdev.MirrorConfig) error {
	var starts []func(ethdev.MirrorConfig) (*ethdev.Mirror, error)
	for _, port := range ports {
		starts = append(starts, port.Mirror)
	}
	if config.Drops {
		starts = append(starts, func(c ethdev.MirrorConfig) (*ethdev.Mirror, error) { return ethdev.MirrorProgramDrops(s.rt, c) })
	}
	config.BufferSize = s.bufferSize / len(starts)
	for _, start := range starts {
		m, err := start(config)
		if err != nil {
			return err
		}
		out.mirrors, out.sources = append(out.mirrors, m), append(out.sources, source{})
	}
	return nil
}

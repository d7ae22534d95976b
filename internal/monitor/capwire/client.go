package capwire

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/internal/monitor/rundir"
)

// Client is a running capture. Only Stop may be called concurrently.
type Client struct {
	Ports   []Port
	Sources []string // the names of the ports, and ProgramSource if drops are captured

	conn *impatientConn
	in   *bufio.Reader
}

// StopPatience is how long a program may be silent after [Client.Stop].
const StopPatience = 3 * time.Second

// impatientConn limits each read once stopping is set. Time that the caller
// spends between reads, on a slow output, does not count.
type impatientConn struct {
	*net.UnixConn
	stopping atomic.Bool
}

func (c *impatientConn) Read(p []byte) (int, error) {
	if c.stopping.Load() {
		c.renew()
	}
	return c.UnixConn.Read(p)
}

func (c *impatientConn) renew() {
	_ = c.SetReadDeadline(time.Now().Add(StopPatience)) // it fails only if the capture is over
}

// Dial starts a capture in the program with that --file-prefix. It waits for
// the answer until ctx ends.
func Dial(ctx context.Context, prefix string, instance int, request Request) (*Client, error) {
	if request.Filter != nil {
		// A program of another version may have no room for the filter, and would blame that.
		probe, err := Dial(ctx, prefix, instance, Request{List: true})
		if err != nil {
			return nil, err
		}
		probe.Close()
	}
	conn, err := rundir.Dial(prefix, instance, rundir.CaptureNetwork, rundir.CaptureName)
	if err != nil {
		return nil, err
	}
	disarm := context.AfterFunc(ctx, func() { conn.Close() })
	c := &Client{conn: &impatientConn{UnixConn: conn}}
	c.in = bufio.NewReaderSize(c.conn, 2*MaxSnapLen)
	request.Version = Version
	var reply Reply
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		reply, err = ReadLine[Reply](c.in)
	}
	if !disarm() {
		err = context.Cause(ctx)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("no answer from the program: %w", err)
	case strings.ContainsFunc(reply.Error, func(r rune) bool { return !strconv.IsPrint(r) }):
		err = fmt.Errorf("the program refuses: %q", reply.Error) // its text must not command a terminal
	case reply.Error != "":
		err = errors.New(reply.Error)
	default:
		c.Ports = reply.Ports
		for _, port := range c.Ports {
			c.Sources = append(c.Sources, port.Name)
		}
		if request.Drops || request.OnlyDrops {
			c.Sources = append(c.Sources, ProgramSource)
		}
		return c, nil
	}
	conn.Close()
	return nil, err
}

// Next waits for a record, whose Data is valid until the next call.
func (c *Client) Next() (Record, error) {
	record, err := readRecord(c.in)
	switch {
	case err == nil && int(record.Source) >= len(c.Sources):
		return Record{}, fmt.Errorf("malformed record from source %d of %d", record.Source, len(c.Sources))
	case errors.Is(err, io.EOF):
		err = errors.New("the program ended without closing its runtime, so the last packets and drops are unknown")
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the program has not answered for %v, so the last packets and drops are unknown; is it stopped?", StopPatience)
	}
	return record, err
}

// Idle reports whether Next has nothing at hand.
func (c *Client) Idle() bool { return c.in.Buffered() == 0 }

// Stop ends the copying. Next goes on to return what was waiting, and then End.
func (c *Client) Stop() {
	c.conn.stopping.Store(true)
	c.conn.renew()
	_ = c.conn.CloseWrite() // it fails only if the capture is over
}

// Close abandons the capture, if it has not ended.
func (c *Client) Close() error { return c.conn.Close() }

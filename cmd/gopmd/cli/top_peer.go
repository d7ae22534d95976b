package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gopmd/gopmd/internal/monitor/rundir"
)

const (
	peerPatience   = 10 * time.Second
	maxPeerMessage = 4 << 20   // more than Linux can put in one
	maxPeerReply   = 512 << 20 // some millions of rules
)

var errPeerGone = errors.New("the program has ended")

// peer is a connection to a telemetry socket, ours or DPDK's.
type peer struct {
	conn     *net.UnixConn
	buffer   []byte
	inParts  bool  // see rundir.PartsRequest
	err      error // the first failure, after which nothing is asked
	greeting struct {
		Version string `json:"version"`
		PID     int    `json:"pid"`
	}
}

// dialPeer connects until ctx ends.
func dialPeer(ctx context.Context, prefix string, instance int) (*peer, error) {
	conn, err := rundir.Dial(prefix, instance, rundir.TelemetryNetwork, rundir.TelemetryName)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	p := &peer{conn: conn, buffer: make([]byte, maxPeerMessage)}
	if exchange(p, "", &p.greeting); errors.Is(p.err, errPeerGone) {
		p.err = errors.New("the program hung up at once: it has too many telemetry clients, or is ending")
	}
	if strings.HasPrefix(p.greeting.Version, "gopmd") {
		p.inParts = ask[bool](p, rundir.PartsRequest, "")
	}
	if p.err != nil {
		conn.Close()
		return nil, p.err
	}
	return p, nil
}

func (p *peer) title() string {
	return fmt.Sprintf("pid %d, %s", p.greeting.PID, printable(p.greeting.Version))
}

// exchange sends a request, unless it is empty, and decodes the next reply.
func exchange[T any](p *peer, request string, reply *T) {
	if p.err != nil {
		return
	}
	text, err := p.roundTrip(request)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		p.err = fmt.Errorf("the program has not answered for %v: see whether it is stopped", peerPatience)
	case err != nil:
		p.err = errPeerGone
	case len(text) > maxPeerReply:
		p.err = fmt.Errorf("the reply to %q is longer than %d MiB: ask for a part of it", request, maxPeerReply>>20)
	case json.Unmarshal(text, reply) != nil:
		p.err = fmt.Errorf("the program does not speak DPDK's telemetry: to %q it answered %.80q", request, text)
	}
}

func (p *peer) roundTrip(request string) (reply []byte, err error) {
	if err = p.conn.SetDeadline(time.Now().Add(peerPatience)); err == nil && request != "" {
		_, err = p.conn.Write([]byte(request))
	}
	for more := true; more && err == nil && len(reply) <= maxPeerReply; {
		var n int
		if n, err = p.conn.Read(p.buffer); err == nil {
			reply, more = append(reply, p.buffer[:n]...), p.inParts && n == rundir.PartSize
			err = p.conn.SetDeadline(time.Now().Add(peerPatience))
		}
	}
	return reply, err
}

// ask returns the answer to a command: zero if that is null, or after a failure.
func ask[T any](p *peer, command, params string) T {
	var reply map[string]T
	request := command
	if params != "" {
		request += "," + params
	}
	exchange(p, request, &reply)
	return reply[command]
}

// reading is a program's counters at one moment.
type reading struct {
	ports   []portReading
	pools   []poolReading
	workers []workerReading

	at       time.Time // of the rest
	counters []counterReading
	devices  []deviceReading
}

type portReading struct {
	id       int
	name     string
	link     linkReading
	at       time.Time
	counters map[string]uint64 // as in /ethdev/xstats
	rules    []ruleReading
}

type linkReading struct {
	Status string `json:"status"`
	Reason string `json:"reason"`
}

type poolReading struct {
	Name   string  `json:"name"`
	Size   uint64  `json:"size"`
	Cached uint64  `json:"total_cache_count"`
	Common *uint64 `json:"common_pool_count"` // older DPDKs do not say
}

type workerReading struct {
	cpu         int
	total, busy uint64
}

// read leaves out the ports and pools that close while it asks.
func (p *peer) read() (r reading, err error) {
	usage := ask[struct {
		IDs   []int    `json:"lcore_ids"`
		Total []uint64 `json:"total_cycles"`
		Busy  []uint64 `json:"busy_cycles"`
	}](p, "/eal/lcore/usage", "")
	for i := range min(len(usage.IDs), len(usage.Total), len(usage.Busy)) {
		r.workers = append(r.workers, workerReading{usage.IDs[i], usage.Total[i], usage.Busy[i]})
	}
	for _, id := range ask[[]int](p, "/ethdev/list", "") {
		number := strconv.Itoa(id)
		info := ask[struct{ Name string }](p, "/ethdev/info", number)
		port := portReading{id: id, name: cmp.Or(info.Name, "?"), link: ask[linkReading](p, "/ethdev/link_status", number)}
		if port.counters = ask[map[string]uint64](p, "/ethdev/xstats", number); port.counters != nil {
			port.at = time.Now()
			port.rules = ask[[]ruleReading](p, "/ethdev/flow_rules", fmt.Sprint(number, ",0,", topRules+1))
			r.ports = append(r.ports, port)
		}
	}
	for _, name := range ask[[]string](p, "/mempool/list", "") {
		if pool := ask[poolReading](p, "/mempool/info", name); pool.Size > 0 && pool.Common != nil {
			r.pools = append(r.pools, pool)
		}
	}
	p.readCounters(&r)
	return r, p.err
}

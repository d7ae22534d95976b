// Package nat is NAT44 for a router of package host: it lets the hosts behind the other links
// share the IPv4 addresses of one outside link, as RFC 4787, RFC 5382 and RFC 5508 describe.
package nat

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// MaxAddresses is the most outside addresses that a NAT uses.
const MaxAddresses = 1024

// Config describes a NAT.
type Config struct {
	// Outside is the link whose IPv4 addresses the inside hosts share. Each of them keeps to one.
	Outside int
	// Forwards let outside hosts open connections to servers inside.
	Forwards []Forward
	// Reserved lists the TCP and UDP ports that the program itself uses on the outside addresses.
	Reserved []uint16
	// Open lets anybody send to a port that an inside host has opened, and not only the peers that
	// it has sent to. RFC 4787 calls that endpoint-independent filtering.
	Open bool
	// Tracking has the size of the table of connections, and their timeouts.
	Tracking conntrack.Config
}

// Forward leads a TCP or UDP port of the first outside address to a server inside.
type Forward struct {
	Protocol packet.Protocol
	Port     uint16
	To       netip.AddrPort
}

// NAT is what the workers share.
type NAT struct {
	outside     int
	open        bool
	connections *conntrack.Table[direction]
	workers     []workerState

	opened                                                   *eal.Counter
	unsolicited, spoofed, unsupported, invalid, full, noPort *eal.Counter

	_        [128]byte
	mu       sync.Mutex // held to open or end a connection
	mappings mappings
}

type workerState struct {
	packets    [host.BurstSize]tracked
	translated [host.BurstSize]mbuf.Buf
	nextExpiry time.Duration
	ids        identifiers
	_          [128]byte
}

// New returns a NAT on a host, which must have Router and Defragment set, and must not yet be running.
func New(rt *eal.Runtime, h *host.Host, config Config) (*NAT, error) {
	if !h.Defragments() {
		return nil, errors.New("a NAT must see whole datagrams: set Router and Defragment in the host's Config")
	}
	if config.Outside < 0 || config.Outside >= len(h.Ports()) {
		return nil, fmt.Errorf("the NAT's outside link is %d: choose 0 to %d", config.Outside, len(h.Ports())-1)
	}
	var addresses []netip.Addr
	for _, own := range h.Addresses(config.Outside) {
		if own.Addr().Is4() {
			addresses = append(addresses, own.Addr())
		}
	}
	if len(addresses) == 0 || len(addresses) > MaxAddresses {
		return nil, fmt.Errorf("the NAT's outside link has %d IPv4 addresses: give it 1 to %d", len(addresses), MaxAddresses)
	}
	n := &NAT{
		outside: config.Outside, open: config.Open, workers: make([]workerState, h.Workers()), opened: rt.Counter("nat_connections_opened"),
		unsolicited: rt.DropReason("nat_unsolicited"), spoofed: rt.DropReason("nat_spoofed"), unsupported: rt.DropReason("nat_unsupported"),
		invalid: rt.DropReason("nat_invalid"), full: rt.DropReason("nat_table_full"), noPort: rt.DropReason("nat_no_port"),
	}
	for i := range n.workers {
		n.workers[i].ids.init(i, len(n.workers))
	}
	var err error
	if n.connections, err = conntrack.NewTable(config.Tracking, n.ended); err != nil {
		return nil, err
	}
	if err := n.mappings.init(addresses, n.connections.Cap(), config); err != nil {
		return nil, err
	}
	for _, f := range config.Forwards {
		if link, routed := h.LinkTo(f.To.Addr()); !routed || link == n.outside {
			return nil, fmt.Errorf("port %d is forwarded to %v, which is no host inside: correct it, or add a route", f.Port, f.To)
		}
	}
	h.OnError(n.untranslate)
	return n, nil
}

// Connections returns how many there are. Any goroutine may call it.
func (n *NAT) Connections() int { return n.connections.Len() }

// ended needs n.mu. Each direction holds the mappings that it translates.
func (n *NAT) ended(key table.FlowKey, t direction) {
	if t.source() != key.Source() {
		n.mappings.release(key.Protocol(), t.source())
	}
	if t.destination() != key.Destination() {
		n.mappings.release(key.Protocol(), key.Destination())
	}
}

// expire is the first worker's job.
func (n *NAT) expire(w *host.Worker, state *workerState) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.connections.Expire(w.Now()) {
		w.WakeWithin(0)
	} else {
		state.nextExpiry = w.Now() + time.Millisecond
	}
}

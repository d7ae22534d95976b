package tunnel

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// Kind is a tunnel's protocol.
type Kind uint8

// The kinds.
const (
	VXLAN  Kind = iota + 1 // RFC 7348; always Ethernet
	Geneve                 // RFC 8926
	GRE                    // RFC 2784 and 2890
	IPIP                   // either IP version in either: RFC 2003, 2473 and 4213
	GTPU                   // 3GPP TS 29.281
)

var kinds = [...]struct {
	name string
	port uint16
}{VXLAN: {"vxlan", 4789}, Geneve: {"geneve", 6081}, GRE: {"gre", 0}, IPIP: {"ipip", 0}, GTPU: {"gtpu", 2152}}

func (k Kind) valid() bool { return k >= VXLAN && k <= GTPU }

// String returns a name such as "vxlan".
func (k Kind) String() string {
	if !k.valid() {
		return fmt.Sprintf("kind %d", uint8(k))
	}
	return kinds[k].name
}

// MarshalText returns the same name as String.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a name. Letter case, hyphens and surrounding space do not matter.
func (k *Kind) UnmarshalText(text []byte) error {
	name := strings.ReplaceAll(strings.TrimSpace(string(text)), "-", "")
	for kind := VXLAN; kind.valid(); kind++ {
		if strings.EqualFold(name, kind.String()) {
			*k = kind
			return nil
		}
	}
	return fmt.Errorf("%.40q is no kind of tunnel: write vxlan, geneve, gre, ipip or gtpu", text)
}

// Config describes a tunnel to one peer.
type Config struct {
	Kind Kind
	// Local and Remote are the outer addresses. Local defaults to the host's source for Remote.
	Local, Remote netip.Addr
	// ID is the VNI of VXLAN or Geneve, GRE's key, or the TEID that GTP-U receives. GRE has no key if it is 0.
	ID uint32
	// RemoteID is the key or TEID to send, if that is not ID.
	RemoteID uint32
	// Port is the UDP port of both ends, if it is not the standard one.
	Port uint16
	// Ethernet has Geneve or GRE carry frames, as VXLAN does, and not IP packets.
	Ethernet bool
	// Near and Far are the networks behind this end and behind the peer. An IP packet crosses
	// only between the two. An empty list stands for every address.
	Near, Far []netip.Prefix
}

func (c *Config) fillDefaults() error {
	const maxVNI = 1<<24 - 1
	switch hasVNI := c.Kind == VXLAN || c.Kind == Geneve; {
	case !c.Kind.valid():
		return errors.New("it has no kind: choose VXLAN, Geneve, GRE, IPIP or GTPU")
	case hasVNI && c.ID > maxVNI:
		return fmt.Errorf("ID %d is too large: a VNI is at most %d", c.ID, maxVNI)
	case hasVNI && c.RemoteID != 0 && c.RemoteID != c.ID:
		return fmt.Errorf("%v has one ID for both directions: leave out the remote one", c.Kind)
	case c.Kind == IPIP && c.ID|c.RemoteID != 0:
		return errors.New("ipip has no IDs: leave them out, or use gre")
	case c.Kind == GTPU && c.ID == 0:
		return errors.New("gtpu needs an ID: give the TEID that the peer sends")
	case c.Ethernet && (c.Kind == IPIP || c.Kind == GTPU):
		return fmt.Errorf("%v cannot carry Ethernet: use vxlan, geneve or gre", c.Kind)
	case c.Port != 0 && kinds[c.Kind].port == 0:
		return fmt.Errorf("%v does not use UDP: leave out the port", c.Kind)
	}
	c.RemoteID, c.Port, c.Ethernet = cmp.Or(c.RemoteID, c.ID), cmp.Or(c.Port, kinds[c.Kind].port), c.Ethernet || c.Kind == VXLAN
	return nil
}

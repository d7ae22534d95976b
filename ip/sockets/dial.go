//go:build amd64 || arm64

package sockets

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Listen is net.Listen for "tcp", "tcp4" and "tcp6". The listener is a [*TCPListener].
func (s *Stack) Listen(network, address string) (net.Listener, error) {
	local, err := s.resolveLocal("tcp", network, address)
	if err != nil {
		return nil, newOpError("listen", network, nil, nil, err)
	}
	l, err := s.listenTCP(network, local)
	if err != nil {
		return nil, newOpError("listen", network, nil, net.TCPAddrFromAddrPort(local), err)
	}
	return l, nil
}

// ListenPacket is net.ListenPacket for "udp", "udp4" and "udp6". The socket is a [*UDPConn].
func (s *Stack) ListenPacket(network, address string) (net.PacketConn, error) {
	c, err := s.ListenUDP(network, address)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// ListenUDP is [Stack.ListenPacket] for a program that wants the batch calls.
func (s *Stack) ListenUDP(network, address string) (*UDPConn, error) {
	local, err := s.resolveLocal("udp", network, address)
	if err != nil {
		return nil, newOpError("listen", network, nil, nil, err)
	}
	c, err := s.openUDP(network, local, netip.AddrPort{})
	if err != nil {
		return nil, newOpError("listen", network, nil, net.UDPAddrFromAddrPort(local), err)
	}
	return c, nil
}

// Dial is [Stack.DialContext] without a context.
func (s *Stack) Dial(network, address string) (net.Conn, error) {
	return s.DialContext(context.Background(), network, address)
}

// DialContext is that of net.Dialer, for TCP and UDP. It returns a [*TCPConn] or a [*UDPConn].
// A name is looked up by net.DefaultResolver, and its addresses are tried in turn.
func (s *Stack) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	const patiencePerAddress = 5 * time.Second // of all but the last
	protocol := "tcp"
	if strings.HasPrefix(network, "udp") {
		protocol = "udp"
	}
	remotes, err := resolve(ctx, protocol, network, address)
	if err != nil {
		return nil, newOpError("dial", network, nil, nil, err)
	}
	for i, remote := range remotes {
		attempt, cancel := ctx, func() {}
		if i < len(remotes)-1 {
			attempt, cancel = context.WithTimeout(ctx, patiencePerAddress)
		}
		c, failure := s.dial(attempt, protocol, network, remote)
		if cancel(); failure == nil {
			return c, nil
		}
		if err == nil || errors.Is(err, syscall.ENETUNREACH) || ctx.Err() != nil {
			err = failure
		}
	}
	return nil, err
}

func (s *Stack) dial(ctx context.Context, protocol, network string, remote netip.AddrPort) (c net.Conn, err error) {
	var addr net.Addr = net.TCPAddrFromAddrPort(remote)
	if protocol == "udp" {
		addr = net.UDPAddrFromAddrPort(remote)
	}
	switch source := s.sourceFor(remote.Addr()); {
	case ctx.Err() != nil:
		err = ctx.Err()
	case !source.IsValid():
		err = syscall.ENETUNREACH
	case protocol == "udp":
		c, err = s.openUDP(network, netip.AddrPortFrom(source, 0), plain(remote))
	default:
		c, err = s.dialTCP(ctx, network, source, plain(remote))
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = dialTimeout{}
	}
	if err != nil {
		return nil, newOpError("dial", network, nil, addr, err)
	}
	return c, nil
}

// dialTimeout is both of the errors that a dial's deadline may give in package net.
type dialTimeout struct{}

func (dialTimeout) Error() string   { return os.ErrDeadlineExceeded.Error() }
func (dialTimeout) Timeout() bool   { return true }
func (dialTimeout) Temporary() bool { return true }
func (dialTimeout) Unwrap() []error { return []error{context.DeadlineExceeded, os.ErrDeadlineExceeded} }

// sourceFor returns zero if no route leads to an address. The zone of a link-local one is the
// number of its link, or 0 if there is none.
func (s *Stack) sourceFor(remote netip.Addr) netip.Addr {
	if !remote.Is6() || !remote.IsLinkLocalUnicast() {
		return s.host.Source(remote.WithZone(""))
	}
	link, err := strconv.Atoi(cmp.Or(remote.Zone(), "0"))
	if err != nil || link < 0 || link >= len(s.host.Ports()) {
		return netip.Addr{}
	}
	own := s.host.Addresses(link)
	return own[len(own)-1].Addr()
}

func (s *Stack) owns(a netip.Addr) bool {
	for link := range s.host.Ports() {
		if slices.ContainsFunc(s.host.Addresses(link), func(p netip.Prefix) bool { return p.Addr() == a }) {
			return true
		}
	}
	return false
}

// plain returns an address as a packet has it.
func plain(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

// resolveLocal returns :: for any address, unless the network is IPv4's.
func (s *Stack) resolveLocal(protocol, network, address string) (netip.AddrPort, error) {
	found, err := resolve(context.Background(), protocol, network, address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	for _, local := range found {
		switch local = plain(local); {
		case s.owns(local.Addr()), local.Addr().IsUnspecified() && network == protocol+"4":
			return local, nil
		case local.Addr().IsUnspecified():
			return netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port()), nil
		}
	}
	return netip.AddrPort{}, syscall.EADDRNOTAVAIL
}

// resolve returns at least one address, or an error.
func resolve(ctx context.Context, protocol, network, address string) (found []netip.AddrPort, _ error) {
	version, ok := strings.CutPrefix(network, protocol)
	if !ok || version != "" && version != "4" && version != "6" {
		return nil, net.UnknownNetworkError(network)
	}
	name, service, err := net.SplitHostPort(cmp.Or(address, ":0"))
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	addrs := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	if literal, err := netip.ParseAddr(name); err == nil {
		addrs = []netip.Addr{literal}
	} else if name != "" {
		if addrs, err = net.DefaultResolver.LookupNetIP(ctx, "ip"+version, name); err != nil {
			return nil, err
		}
	}
	for _, a := range addrs {
		if a = a.Unmap(); version == "" || a.Is4() == (version == "4") {
			found = append(found, netip.AddrPortFrom(a, uint16(port)))
		}
	}
	if found == nil {
		return nil, &net.AddrError{Err: "no suitable address found", Addr: name}
	}
	return found, nil
}

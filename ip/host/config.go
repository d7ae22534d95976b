package host

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
)

// The limits of a configuration.
const MaxAddresses, MaxGateways, MaxRoutes = 4096, 1 << 16, 1 << 22

// ConfigError is a fault of one [Address] or [Route].
type ConfigError struct {
	Line int // its own, which may be 0
	Err  error
}

func (e *ConfigError) Error() string { return e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

func errorAt(line int, format string, args ...any) error {
	return &ConfigError{line, fmt.Errorf(format, args...)}
}

func checkConfig(addresses []Address, routes []Route, links int) error {
	for i, a := range addresses {
		if err := cmp.Or(a.check(links), within(i, MaxAddresses, "addresses")); err != nil {
			return &ConfigError{a.Line, err}
		}
	}
	for i, r := range routes {
		if err := cmp.Or(r.check(links), within(i, MaxRoutes, "routes")); err != nil {
			return &ConfigError{r.Line, err}
		}
	}
	return nil
}

func within(index, limit int, what string) error {
	if index >= limit {
		return fmt.Errorf("more than %d %s: remove some", limit, what)
	}
	return nil
}

func checkLink(text string, links int) error {
	if link, err := strconv.Atoi(text); err != nil || link < 0 || link >= links {
		return fmt.Errorf("there is no port %.40q: write a number from 0 to %d, in the order that the devices are named", text, links-1)
	}
	return nil
}

func (a Address) check(links int) error {
	switch own := a.Prefix.Addr(); {
	case !a.Prefix.IsValid():
		return errors.New("an address is missing: write one with its network's length, as in 192.0.2.1/24")
	case martian(own) || own == broadcast(a.Prefix):
		return fmt.Errorf("%v cannot be a host's address: write this host's own, with its network's length", own)
	case own == a.Prefix.Masked().Addr() && a.Prefix.Bits() < own.BitLen()-1:
		return fmt.Errorf("%v is a network: write this host's own address in it, such as %v", a.Prefix, netip.PrefixFrom(own.Next(), a.Prefix.Bits()))
	}
	return checkLink(strconv.Itoa(a.Link), links)
}

func (r Route) check(links int) error {
	switch {
	case !r.Via.IsValid() || martian(r.Via):
		return fmt.Errorf("%.60q is not a gateway's address: write one such as 192.0.2.254 or 2001:db8::fe", r.Via)
	case !r.Prefix.IsValid():
		return fmt.Errorf("the route through %.60q has no network: write one such as 0.0.0.0/0", r.Via)
	case r.Prefix != r.Prefix.Masked():
		return fmt.Errorf("%v has host bits set: write %v", r.Prefix, r.Prefix.Masked())
	case r.Via.Is4() != r.Prefix.Addr().Is4():
		return fmt.Errorf("gateway %.60q is of the other IP version: give %v one of its own", r.Via, r.Prefix)
	case (r.Via.Zone() != "") != linkLocal6(r.Via):
		return fmt.Errorf("gateway %.60q: a link-local one, and no other, names its port, as in fe80::1%%0", r.Via)
	case r.Via.Zone() != "":
		return checkLink(r.Via.Zone(), links)
	}
	return nil
}

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBackends bounds the work of placing a connection.
const maxBackends = 1024

// config does not change once workers can see it, but for its back ends' MACs.
type config struct {
	service  netip.AddrPort // what clients connect to
	gateway  netip.Addr     // what back ends route their replies through
	backends []*backend
}

func readConfig(path string) (*config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c, err := parseConfig(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func parseConfig(r io.Reader) (*config, error) {
	c, number := new(config), 1
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	for ; lines.Scan(); number++ {
		if err := c.parseLine(lines.Text()); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is over 64 KiB: write one statement a line", number)
	case err != nil:
		return nil, fmt.Errorf("line %d: %w", number, err)
	case !c.service.IsValid():
		return nil, errors.New(`add a line "service ADDRESS:PORT"`)
	case !c.gateway.IsValid():
		return nil, errors.New(`add a line "gateway ADDRESS"`)
	case len(c.backends) == 0:
		return nil, errors.New(`add a line "backend ADDRESS:PORT"`)
	}
	return c, nil
}

func (c *config) parseLine(line string) error {
	statement, _, _ := strings.Cut(line, "#")
	words := strings.Fields(strings.ToLower(statement))
	switch {
	case strings.ContainsAny(strings.TrimSpace(line), "\x00\r"):
		return errors.New("it holds a NUL or a lone CR: save the file as UTF-8, with LF or CRLF line ends")
	case len(words) == 0:
		return nil
	case len(words) != 2 || words[0] != "service" && words[0] != "gateway" && words[0] != "backend":
		return fmt.Errorf(`%.80q is not "service ADDRESS:PORT", "gateway ADDRESS" or "backend ADDRESS:PORT"`, line)
	case words[0] == "service" && c.service.IsValid(), words[0] == "gateway" && c.gateway.IsValid():
		return fmt.Errorf("a second %s: keep one", words[0])
	case words[0] == "gateway":
		addr, err := netip.ParseAddr(words[1])
		if err != nil {
			return fmt.Errorf("%.80q is not an address such as 198.51.100.1", words[1])
		}
		if err := c.checkAddr(addr); err != nil {
			return err
		}
		c.gateway = addr
		return nil
	}
	end, err := netip.ParseAddrPort(words[1])
	if err != nil || end.Port() == 0 {
		return fmt.Errorf("%.80q is not an address and port such as 192.0.2.1:80 or [2001:db8::1]:80", words[1])
	}
	switch err := c.checkAddr(end.Addr()); {
	case err != nil:
		return err
	case words[0] == "service":
		c.service = end
	case c.find(end) != nil:
		return fmt.Errorf("%v is listed twice: keep one", end)
	case len(c.backends) == maxBackends:
		return fmt.Errorf("there can be at most %d back ends", maxBackends)
	default:
		c.backends = append(c.backends, newBackend(end))
	}
	return nil
}

// checkAddr wants a host's address, of the same IP version as those before it.
func (c *config) checkAddr(addr netip.Addr) error {
	if !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast() || addr.Is4In6() || addr.Zone() != "" {
		return fmt.Errorf("%.80q is not a plain unicast address", addr)
	}
	earlier := []netip.Addr{c.service.Addr(), c.gateway}
	if len(c.backends) > 0 {
		earlier = append(earlier, c.backends[0].addr.Addr())
	}
	for _, other := range earlier {
		if other.IsValid() && other.Is4() != addr.Is4() {
			return fmt.Errorf("%v and %v differ in IP version: use one", addr, other)
		}
	}
	return nil
}

func (c *config) find(addr netip.AddrPort) *backend {
	for _, b := range c.backends {
		if b.addr == addr {
			return b
		}
	}
	return nil
}

// succeed readies c to replace old, keeping the MACs that are known.
func (c *config) succeed(old *config) error {
	if c.service != old.service || c.gateway != old.gateway {
		return errors.New("changing the service or the gateway takes a restart")
	}
	for i, b := range c.backends {
		if same := old.find(b.addr); same != nil {
			c.backends[i] = same
		}
	}
	return nil
}

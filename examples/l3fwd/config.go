package main

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gopmd/gopmd/ip/host"
)

// config is a file whose lines are each well formed. The host checks what they say.
type config struct {
	file      string
	addresses []host.Address
	routes    []host.Route
}

func readConfig(file string) (*config, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	c := &config{file: file}
	lines := bufio.NewScanner(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
	line := 1
	for ; lines.Scan(); line++ {
		if err := c.parse(line, lines.Text()); err != nil {
			return nil, c.errorf(line, "%w", err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, c.errorf(line, "the line is over 64 KiB: write one statement a line")
	case err != nil:
		return nil, err
	case len(c.addresses) == 0:
		return nil, fmt.Errorf(`%s has no address: add a line such as "address 0 192.0.2.1/24"`, file)
	}
	return c, nil
}

func (c *config) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", c.file, line, fmt.Errorf(format, args...))
}

func (c *config) parse(line int, text string) error {
	if strings.ContainsAny(strings.TrimSpace(text), "\x00\r") {
		return errors.New("this is not a line of text: save the file as UTF-8, with LF or CRLF line ends")
	}
	text, _, _ = strings.Cut(text, "#")
	switch words := strings.Fields(strings.ToLower(text)); {
	case len(words) == 0:
		return nil
	case len(c.addresses) > host.MaxAddresses || len(c.routes) > host.MaxRoutes:
		return fmt.Errorf("more than %d addresses or %d routes: remove some", host.MaxAddresses, host.MaxRoutes)
	case words[0] == "address" && len(words) == 3:
		return c.addAddress(line, words[1], words[2])
	case words[0] == "route" && len(words) == 4 && words[2] == "via":
		return c.addRoute(line, words[1], words[3])
	case words[0] == "address":
		return errors.New(`write "address PORT PREFIX", as in "address 0 192.0.2.1/24"`)
	case words[0] == "route":
		return errors.New(`write "route PREFIX via ADDRESS", as in "route 0.0.0.0/0 via 192.0.2.254"`)
	default:
		return fmt.Errorf(`unknown word %.40q: start a line with "address", "route" or "#"`, words[0])
	}
}

func (c *config) addAddress(line int, portText, prefixText string) error {
	port, err := strconv.Atoi(portText)
	if err != nil {
		return fmt.Errorf("there is no port %.40q: write its number, from 0 in the order that the devices are named", portText)
	}
	prefix, err := parsePrefix(prefixText)
	c.addresses = append(c.addresses, host.Address{Link: port, Prefix: prefix, Line: line})
	return err
}

func (c *config) addRoute(line int, prefixText, viaText string) error {
	via, err := netip.ParseAddr(viaText)
	if err != nil {
		return fmt.Errorf("%.60q is not a gateway's address: write one such as 192.0.2.254 or 2001:db8::fe", viaText)
	}
	prefix, err := parsePrefix(prefixText)
	c.routes = append(c.routes, host.Route{Prefix: prefix, Via: via, Line: line})
	return err
}

// load gives a host the addresses and routes of a file.
func load(h *host.Host, file string) (*config, error) {
	c, err := readConfig(file)
	if err != nil {
		return nil, err
	}
	err = h.Configure(c.addresses, c.routes)
	if fault, ok := errors.AsType[*host.ConfigError](err); ok {
		err = c.errorf(fault.Line, "%w", err)
	}
	return c, err
}

func parsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, fmt.Errorf("%.60q is not a prefix: write ADDRESS/LENGTH, as in 192.0.2.1/24, 2001:db8::/32 or 0.0.0.0/0", text)
	}
	return prefix, nil
}

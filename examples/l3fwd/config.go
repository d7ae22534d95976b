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
)

const maxAddresses, maxGateways, maxRoutes = 4096, 1 << 16, 1 << 22

// config is a file whose lines are each valid. newFIB checks that they agree.
type config struct {
	file      string
	addresses []address
	routes    []route
	gateways  map[netip.Addr]bool // a zone is a port's number
}

type address struct {
	line, port int
	prefix     netip.Prefix
}

type route struct {
	line   int
	prefix netip.Prefix
	via    netip.Addr
}

func readConfig(file string, ports int) (*config, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	c := &config{file: file, gateways: map[netip.Addr]bool{}}
	lines := bufio.NewScanner(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
	line := 1
	for ; lines.Scan(); line++ {
		if err := c.parse(line, lines.Text(), ports); err != nil {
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

func (c *config) parse(line int, text string, ports int) error {
	if strings.ContainsAny(strings.TrimSpace(text), "\x00\r") {
		return errors.New("this is not a line of text: save the file as UTF-8, with LF or CRLF line ends")
	}
	text, _, _ = strings.Cut(text, "#")
	switch words := strings.Fields(strings.ToLower(text)); {
	case len(words) == 0:
		return nil
	case words[0] == "address" && len(words) == 3:
		return c.addAddress(line, words[1], words[2], ports)
	case words[0] == "route" && len(words) == 4 && words[2] == "via":
		return c.addRoute(line, words[1], words[3], ports)
	case words[0] == "address":
		return errors.New(`write "address PORT PREFIX", as in "address 0 192.0.2.1/24"`)
	case words[0] == "route":
		return errors.New(`write "route PREFIX via ADDRESS", as in "route 0.0.0.0/0 via 192.0.2.254"`)
	default:
		return fmt.Errorf(`unknown word %.40q: start a line with "address", "route" or "#"`, words[0])
	}
}

func (c *config) addAddress(line int, portText, prefixText string, ports int) error {
	port, err := parsePort(portText, ports)
	if err != nil {
		return err
	}
	prefix, err := parsePrefix(prefixText)
	switch a := prefix.Addr(); {
	case err != nil:
		return err
	case martian(a) || a == broadcast(prefix):
		return fmt.Errorf("%v cannot be a host's address: write the router's own, with its network's length", a)
	case a == prefix.Masked().Addr() && prefix.Bits() < a.BitLen()-1:
		return fmt.Errorf("%v is a network: write the router's own address in it, such as %v/%d", prefix, a.Next(), prefix.Bits())
	case len(c.addresses) == maxAddresses:
		return fmt.Errorf("more than %d addresses: remove some", maxAddresses)
	}
	c.addresses = append(c.addresses, address{line, port, prefix})
	return nil
}

func (c *config) addRoute(line int, prefixText, viaText string, ports int) error {
	prefix, err := parsePrefix(prefixText)
	if err != nil {
		return err
	}
	via, err := netip.ParseAddr(viaText)
	switch {
	case prefix != prefix.Masked():
		return fmt.Errorf("%v has host bits set: write %v", prefix, prefix.Masked())
	case err != nil || martian(via):
		return fmt.Errorf("%.60q is not a gateway's address: write one such as 192.0.2.254 or 2001:db8::fe", viaText)
	case via.Is4() != prefix.Addr().Is4():
		return fmt.Errorf("gateway %.60q is of the other IP version: give %v one of its own", viaText, prefix)
	case (via.Zone() != "") != linkLocal6(via):
		return fmt.Errorf("gateway %.60q: a link-local one, and no other, names its port, as in fe80::1%%0", viaText)
	case len(c.routes) == maxRoutes || len(c.gateways) == maxGateways && !c.gateways[via]:
		return fmt.Errorf("more than %d routes or %d gateways: remove some", maxRoutes, maxGateways)
	case via.Zone() != "":
		if _, err := parsePort(via.Zone(), ports); err != nil {
			return err
		}
	}
	c.routes, c.gateways[via] = append(c.routes, route{line, prefix, via}), true
	return nil
}

func parsePort(text string, ports int) (int, error) {
	port, err := strconv.Atoi(text)
	if err != nil || port < 0 || port >= ports {
		return 0, fmt.Errorf("there is no port %.40q: write a number from 0 to %d, in the order that the devices are named", text, ports-1)
	}
	return port, nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, fmt.Errorf("%.60q is not a prefix: write ADDRESS/LENGTH, as in 192.0.2.1/24, 2001:db8::/32 or 0.0.0.0/0", text)
	}
	return prefix, nil
}

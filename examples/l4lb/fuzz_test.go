package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// statements writes a configuration in its clean form.
func (c *config) statements() string {
	text := fmt.Sprintf("service %v\ngateway %v\n", c.service, c.gateway)
	for _, b := range c.backends {
		text += fmt.Sprintln("backend", b.addr)
	}
	return text
}

// FuzzConfig requires a plain refusal, or distinct back ends of the service's IP
// version, in a configuration that reads the same in its clean form.
func FuzzConfig(f *testing.F) {
	f.Add(head + "backend [2001:db8:1::2]:8000\nbackend [fe80::2]:1")
	f.Add("\ufeffBackend 198.51.100.2:80 # one\r\n\r\ngateway\t198.51.100.1\r\nservice 192.0.2.1:80\r\n")
	longZone := "gateway fe80::1%" + strings.Repeat("x", 2000)
	f.Add(longZone)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseConfig(strings.NewReader(text))
		if err != nil {
			testenv.WantPlainError(t, err)
			testenv.WantError(t, err, "line")
			return
		}
		for _, b := range c.backends {
			if a := b.addr.Addr(); c.find(b.addr) != b || b.addr.Port() == 0 || a.IsMulticast() || a.Is4() != c.gateway.Is4() || a.Is4() != c.service.Addr().Is4() {
				t.Fatalf("back end %v is accepted in %q", b.addr, c.statements())
			}
		}
		if again, err := parseConfig(strings.NewReader(c.statements())); err != nil || again.statements() != c.statements() {
			t.Fatalf("%q reads as %+v, %v", c.statements(), again, err)
		}
	})
}

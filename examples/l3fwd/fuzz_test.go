package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// statements writes a configuration in its clean form.
func (c *config) statements() string {
	var text strings.Builder
	for _, a := range c.addresses {
		fmt.Fprintln(&text, "address", a.Link, a.Prefix)
	}
	for _, r := range c.routes {
		fmt.Fprintln(&text, "route", r.Prefix, "via", r.Via)
	}
	return text.String()
}

// FuzzConfig requires a plain refusal, or a configuration that reads the same
// in its clean form.
func FuzzConfig(f *testing.F) {
	f.Add(rigConfig)
	f.Add("\ufeffAddress 1 fe80::1/64 # mine\r\nroute 2001:db8::/32 via fe80::2%1\r\n")
	f.Add("address 0 10.0.0.1/24\naddress 1 10.0.0.2/16\nroute 11.0.0.0/24 via 10.0.0.3")
	r := newRig(f)
	f.Fuzz(func(t *testing.T, text string) {
		r.t = t
		if err := r.loadText(text); err != nil {
			testenv.WantPlainError(t, err)
			testenv.WantError(t, err, r.file)
			return
		}
		c, err := readConfig(r.file)
		testenv.Must(t, err, r.loadText(c.statements()))
		if again, err := readConfig(r.file); err != nil || again.statements() != c.statements() {
			t.Fatalf("%q reads as %+v, %v", c.statements(), again, err)
		}
	})
}

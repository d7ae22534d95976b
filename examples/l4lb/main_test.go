package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

const head = "service [2001:db8::a]:80\ngateway 2001:db8:1::1\n"

func TestConfigAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		head + "backend [2001:db8:1::2]:8000\n",
		"\ufeff# mine\r\n\r\n\tBackend  [2001:DB8:1::2]:8000#one\r\n SERVICE\t[2001:db8::A]:80 \r\ngateway\u00a02001:db8:1::1",
	} {
		c, err := parseConfig(strings.NewReader(text))
		testenv.Must(t, err)
		if got := fmt.Sprint(c.service, c.gateway, len(c.backends), c.backends[0].addr); got != "[2001:db8::a]:80 2001:db8:1::1 1 [2001:db8:1::2]:8000" {
			t.Errorf("%q gave %s", text, got)
		}
	}
}

func TestBadConfigs(t *testing.T) {
	many := head
	for port := range maxBackends + 1 {
		many += fmt.Sprintf("backend [2001:db8:1::2]:%d\n", port+1)
	}
	for text, want := range map[string]string{
		"":                                  `add a line "service`,
		"service 192.0.2.1:80":              `add a line "gateway`,
		head:                                `add a line "backend`,
		head + "\nserver 192.0.2.1:80":      `line 4: "server 192.0.2.1:80" is not`,
		head + "backend 192.0.2.1":          "line 3: \"192.0.2.1\" is not an address and port",
		head + "backend 192.0.2.1:80":       "line 3: 192.0.2.1 and 2001:db8::a differ in IP version",
		head + head:                         "line 3: a second service",
		"gateway 192.0.2.1/24":              "line 1: \"192.0.2.1/24\" is not an address",
		"backend 224.0.0.1:80":              "line 1: \"224.0.0.1\" is not a plain unicast",
		"# one\rgateway 192.0.2.1\r":        "save the file as UTF-8",
		head + strings.Repeat("x", 100_000): "line 3 is over 64 KiB",
		many:                                "line 1027: there can be at most 1024",
		strings.Repeat("backend 192.0.2.1:80\n", 2): "line 2: 192.0.2.1:80 is listed twice",
	} {
		_, err := parseConfig(strings.NewReader(text))
		testenv.WantError(t, err, want)
	}
}

func TestReloadKeepsMACsAndRefusesAnotherService(t *testing.T) {
	parse := func(text string) *config {
		c, err := parseConfig(strings.NewReader(text + "backend [2001:db8:1::2]:8000"))
		testenv.Must(t, err)
		return c
	}
	old, next := parse(head), parse(head)
	old.backends[0].mac.Store(new(packet.MAC))
	if testenv.Must(t, next.succeed(old)); next.backends[0].mac.Load() == nil {
		t.Error("a known MAC was forgotten")
	}
	testenv.WantError(t, parse(strings.Replace(head, ":80", ":81", 1)).succeed(old), "takes a restart")
}

func TestChoiceIsEvenAndSteady(t *testing.T) {
	const clients = 100_000
	backends := make([]*backend, 11)
	for i := range backends {
		backends[i] = newBackend(netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(i / 2)}), uint16(80+i%2)))
		if i != 10 { // which never answers
			backends[i].mac.Store(new(packet.MAC))
		}
	}
	gone, fewer := backends[3], slices.Delete(slices.Clone(backends), 3, 4)
	slices.Reverse(fewer)
	shares, heirs := map[*backend]int{}, map[*backend]int{}
	for i := range clients {
		client := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(i % 50)}), uint16(32768+i/50))
		before, after := choose(backends, client, false), choose(fewer, client, false)
		if shares[before]++; before == gone {
			heirs[after]++
		} else if after != before {
			t.Fatalf("%v moved from %v to %v when %v went", client, before.addr, after.addr, gone.addr)
		}
	}
	for _, b := range backends[:10] {
		if n := shares[b]; n < 9_600 || n > 10_400 || b != gone && (heirs[b] < 950 || heirs[b] > 1270) {
			t.Errorf("%v has %d of %d clients, and inherits %d", b.addr, n, clients, heirs[b])
		}
	}
	if shares[backends[10]] != 0 {
		t.Error("a back end without a MAC was chosen")
	}
}

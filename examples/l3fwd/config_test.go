package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

const rigConfig = `address 0 192.0.2.1/24
address 0 2001:db8::1/64
address 1 198.51.100.1/24
address 1 2001:db8:1::1/64
route 203.0.113.0/24 via 198.51.100.2
`

// rig is a router with two ports, and its file.
type rig struct {
	t    testing.TB
	host *host.Host
	file string
}

func newRig(t testing.TB) *rig {
	rt := porttest.Runtime(t)
	a, b, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, ethdev.Config{})
	testenv.Must(t, err)
	r := &rig{t: t, file: filepath.Join(t.TempDir(), "l3fwd.conf")}
	r.host, err = host.New(rt, []*ethdev.Port{a, b}, host.Config{Router: true})
	testenv.Must(t, err, r.loadText(rigConfig))
	t.Cleanup(func() { testenv.Must(t, r.host.Close()) })
	return r
}

func (r *rig) loadText(text string) error {
	testenv.Must(r.t, os.WriteFile(r.file, []byte(text), 0o600))
	_, err := load(r.host, r.file)
	return err
}

func TestConfigErrors(t *testing.T) {
	r := newRig(t)
	for line, want := range map[string]string{
		"subnet 0 10.0.0.1/8":                 `unknown word "subnet"`,
		"address 0":                           `write "address PORT PREFIX"`,
		"address 2 10.0.0.1/8":                "from 0 to 1",
		"address eth0 10.0.0.1/8":             `no port "eth0"`,
		"address 0 10.0.0.1":                  "ADDRESS/LENGTH",
		"address 0 10.0.0.0/8":                "such as 10.0.0.1/8",
		"address 0 10.255.255.255/8":          "cannot be a host's",
		"address 0 ff02::1/64":                "cannot be a host's",
		"address 0 192.0.2.1/25":              "already has 192.0.2.1",
		"address 1 192.0.2.1/32":              "duplicates line 1",
		"address 1 192.0.2.7/24":              "192.0.2.0/24 duplicates line 1",
		"route 10.0.0.0/8 192.0.2.2":          `write "route PREFIX via ADDRESS"`,
		"route 10.0.0.1/8 via 192.0.2.2":      "write 10.0.0.0/8",
		"route 10.0.0.0/8 via gateway":        "not a gateway's address",
		"route 10.0.0.0/8 via 2001:db8::2":    "other IP version",
		"route 10.0.0.0/8 via 203.0.113.2":    "no connected network",
		"route 10.0.0.0/8 via 192.0.2.1":      "own or broadcast",
		"route 10.0.0.0/8 via 192.0.2.255":    "own or broadcast",
		"route 203.0.113.0/24 via 192.0.2.2":  "duplicates line 5",
		"route 198.51.100.0/24 via 192.0.2.2": "duplicates line 3",
		"route ::/0 via fe80::2":              "fe80::1%0",
		"route ::/0 via fe80::2%2":            `no port "2"`,
		"# one\r# two":                        "LF or CRLF",
		"a\x00d\x00":                          "UTF-8",
		strings.Repeat("#", 1<<17):            "64 KiB",
	} {
		testenv.WantError(t, r.loadText(rigConfig+line), r.file+":6: ", want)
	}
	// The narrowest network that holds the gateway is not that of the port that has the address.
	const overlapping = "address 0 10.0.0.1/16\naddress 1 10.0.0.2/8\nroute 11.0.0.0/24 via 10.0.0.2"
	testenv.WantError(t, r.loadText(overlapping), ":3: ", "own or broadcast")
	testenv.WantError(t, r.loadText("# nothing\n"), "has no address")
}

func TestConfigAsPeopleSaveIt(t *testing.T) {
	r := newRig(t)
	want, err := readConfig(r.file)
	wide, wideErr := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(rigConfig)
	testenv.Must(t, err, wideErr)
	for _, text := range []string{
		wide, "\ufeff" + rigConfig, strings.ToUpper(rigConfig), strings.TrimSpace(rigConfig),
		strings.NewReplacer(" ", " \t", "\n", "# caf\xe9\r\n").Replace(rigConfig),
	} {
		testenv.Must(t, r.loadText(text))
		if got, err := readConfig(r.file); !reflect.DeepEqual(got, want) {
			t.Errorf("%q reads as %+v, %v", text, got, err)
		}
	}
}

package cli

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/internal/tool/forward"
	"github.com/gopmd/gopmd/packet"
)

func parseFwd(option string) (fwdOptions, error) {
	o, f := fwdOptions{engine: forward.Config{Peers: map[int]packet.MAC{}}}, pflag.NewFlagSet("", pflag.ContinueOnError)
	o.addRunFlags(f)
	o.addPortFlags(f)
	o.addTrafficFlags(f)
	addTestpmdFlags(f)
	name, value, _ := strings.Cut(option, "=")
	err := f.Set(name, value)
	return o, err
}

func TestValuesInTestpmdsSpellings(t *testing.T) {
	for plain, others := range map[string][]string{
		"burst=10":                     {"burst=010", "burst=+10", "burst= 10"},
		"burst=0":                      {"rxq=0", "txq=0"}, // the defaults
		"mbcache=8":                    {"mbcache=08", "mbcache=+8", "mbcache= 8"},
		"rxd=1024":                     {"rxd=1000", "txd=513"},
		"mbuf-size=4096":               {"mbuf-size=4096,2048"},
		"portmask=a":                   {"portmask=0XA", "portmask=+0xa", "portmask= 00a"},
		"portlist=2,0,1":               {"portlist=2,0-2", "portlist= 2 , 0 - 1 ,", "portlist=+2,00,01"},
		"tx-udp=9,9":                   {"tx-udp=09", "tx-udp=+9, 9"},
		"eth-peer=0,02:00:00:0a:00:01": {"eth-peer=0,2:0:0:A:0:1", "eth-peer=+0,2-0-0-a-0-1", "eth-peer=0,200.a.1", "eth-peer=0,0200:000a:0001"},
	} {
		want, wantErr := parseFwd(plain)
		for _, other := range others {
			if got, err := parseFwd(other); err != nil || wantErr != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, %v; want %+v, %v", other, got, err, want, wantErr)
			}
		}
	}
	for _, bad := range []string{"burst=1k", "eth-peer=0,2:0:0:0:1", "eth-peer=0,2::0:0:0:1", "eth-peer=0,200:0:0:0:0:1", "eth-peer=0,g.0.0"} {
		if _, err := parseFwd(bad); err == nil {
			t.Errorf("%s is accepted", bad)
		}
	}
}

func TestNullPortsClearUnlessAlone(t *testing.T) {
	mixed := []string{"net_null0", "net_tap0"}
	if got := withoutClearing(mixed); !slices.Equal(got, []string{"net_null0", "net_tap0"}) {
		t.Errorf("got %q", got)
	}
	if got := withoutClearing([]string{"net_null0", "net_null1,no-clear=0"}); !slices.Equal(got, []string{"net_null0,no-clear=1", "net_null1,no-clear=0"}) {
		t.Errorf("got %q", got)
	}
}

type portOf string

func (p portOf) Driver() string { return string(p) }

func TestOnlyForwardingBetweenXDPPortsHasLongerBursts(t *testing.T) {
	xdp := []portOf{"net_af_xdp", "net_af_xdp"}
	for _, c := range []struct {
		config forward.Config
		ports  []portOf
		want   int
	}{
		{forward.Config{Mode: forward.IO}, xdp, 128},
		{forward.Config{Mode: forward.IO}, []portOf{"net_af_xdp", "net_tap"}, 32},
		{forward.Config{Mode: forward.IO, TxFirst: true}, xdp, 32},
		{forward.Config{Mode: forward.FlowGen}, xdp, 32},
	} {
		if got := defaultBurst(c.config, c.ports); got != c.want {
			t.Errorf("%v in mode %s: got %d, want %d", c.ports, c.config.Mode, got, c.want)
		}
	}
}

package mlx5_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/sim"
)

func hostModel(t *testing.T, config mlx5model.Config) *mlx5model.Model {
	m, err := mlx5model.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// bootHost runs the calling test in a guest whose mlx5_core has the models. Linux is
// right, so no model may refuse it anything, and it may not complain.
func bootHost(t *testing.T, kernel string, models ...*mlx5model.Model) {
	config := guest.Config{Kernel: kernel, Modules: []string{mlx5Core, "ib_uverbs", "mlx5_ib", "bonding max_bonds=0"}, Hugepages: 96, Timeout: 10 * time.Minute}
	var plugged []sim.Model
	for _, m := range models {
		plugged = append(plugged, m)
	}
	pciproxy.Attach(t, &config, plugged...)
	// With IPv6, Linux would send frames of its own.
	g := guest.StartTest(t, config, "for c in all default; do echo 1 >/proc/sys/net/ipv6/conf/$c/disable_ipv6; done; trap 'dmesg | grep -E \"mlx5|WARNING|Call Trace\" | grep -v \" mode$\"' EXIT")
	t.Cleanup(func() {
		for _, m := range models {
			wantNoObjections(t, m)
		}
	})
	output := g.Wait()
	wantQuietKernel(t, output)
	t.Log("in the guest:\n" + output)
}

func wantQuietKernel(t *testing.T, output string) {
	t.Helper()
	output = strings.ReplaceAll(output, "module verification failed", "") // as it does for a module built by hand
	if complaint := regexp.MustCompile(`.*(WARNING|Call Trace|mlx5.*(timeout|failed)).*`).FindString(output); complaint != "" {
		t.Errorf("the kernel says %q", complaint)
	}
}

// within runs a check in the guest, on a runtime of its own.
func within(t *testing.T, name, address string, config eal.Config, check func(*uverbsGuest)) {
	t.Run(name, func(t *testing.T) {
		g := &uverbsGuest{T: t, address: address}
		var err error
		g.rt, err = eal.Init(config)
		g.keep(g.rt, err)
		check(g)
	})
}

// portAt opens another port of the same runtime.
func (g *uverbsGuest) portAt(address string) *uverbsPort {
	other := *g
	other.address = address
	return other.openPort()
}

func (g *uverbsGuest) wantRefusal(err error, texts ...string) {
	g.Helper()
	wantInOutput(g.T, fmt.Sprint(err), texts...)
}

func (p *uverbsPort) wantNothing() {
	p.Helper()
	for _, rx := range p.rx {
		if burst := make([]mbuf.Buf, 1); rx.Receive(burst) > 0 {
			p.Errorf("%s got a frame of %d bytes that was not its own", p.address, burst[0].Len())
			p.cache.Free(burst[0])
		}
	}
}

// linkAt returns the interface that has a text in a file of its sysfs directory.
func linkAt(t *testing.T, file, text string) netlink.Link {
	links, err := netlink.LinkList()
	i := slices.IndexFunc(links, func(l netlink.Link) bool {
		got, _ := os.ReadFile("/sys/class/net/" + l.Attrs().Name + "/" + file) // most lack it
		return slices.Contains(strings.Fields(string(got)), text)
	})
	if i < 0 {
		t.Fatal(errors.Join(err, fmt.Errorf("no interface has %s in %s", text, file)))
	}
	return links[i]
}

// checkSelftest wants each device reported with its modes, and its Ethernet steps to run.
func checkSelftest(t *testing.T, config selftest.Config, modes ...string) {
	config.Timeout = selftest.DefaultTimeout
	report, err := selftest.Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, d := range report.Devices {
		got = append(got, strings.Join(d.Modes, " "))
		results := map[string]string{}
		for _, s := range d.Steps {
			results[s.ID] = s.Result
		}
		if slices.Contains(slices.Collect(maps.Values(results)), "fail") || results["eth.6"] != "pass" || config.Loopback && results["loopback.3"] != "pass" {
			t.Errorf("the self-test of %s: %+v", d.Name, d.Steps)
		}
	}
	if !slices.Equal(got, modes) {
		t.Errorf("the self-test reports the modes %q, want %q", got, modes)
	}
}

// sendToKernel wants a frame to come back to one of Linux's interfaces, and not to the port.
func (p *uverbsPort) sendToKernel(frame []byte, link netlink.Link) {
	p.Helper()
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK, 0)
	p.must(err)
	defer unix.Close(socket)
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	p.must(unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: all, Ifindex: link.Attrs().Index}))
	p.send(frame)
	got := make([]byte, len(frame))
	testenv.Eventually(p, link.Attrs().Name+" has the frame", func() bool {
		_, err := unix.Read(socket, got)
		return err == nil && bytes.Equal(got, frame)
	})
	p.wantNothing()
}

package netif

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func open(n *netlab.Namespace, name string) (i *Interface, err error) {
	err = n.Do(func() error {
		i, err = Open(name)
		return err
	})
	return i, err
}

func TestInterfaceWorksFromOutsideItsNamespace(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{Queues: 3, MTU: 4000})
	i, err := open(n, "b")
	testenv.Must(t, err)
	defer i.Close()
	if i.Kind != "veth" || i.RxQueues != 3 || i.TxQueues != 3 || i.MaxMTU != 65535 || i.Info().MTU != 4000 || i.Link().Mbps != 10_000 {
		t.Errorf("got %+v with %+v", i, i.Info())
	}
	mac := packet.RandomMAC()
	testenv.Must(t, i.SetMAC(mac), i.SetMTU(9000))
	for _, step := range []struct {
		change func() error
		reason string
	}{
		{func() error { return n.SetUp("b", false) }, "is down"},
		{i.SetUp, ""},
		{func() error { return n.SetUp("a", false) }, "no carrier"},
		{func() error { return n.Delete("a") }, "deleted"},
	} {
		testenv.Must(t, step.change())
		testenv.Eventually(t, "a link with the reason "+step.reason, func() bool {
			link := i.Link()
			return link.Up == (step.reason == "") && strings.Contains(link.Reason, step.reason)
		})
		if info := i.Info(); info.MAC != mac || info.MTU != 9000 {
			t.Errorf("info is %+v", info)
		}
	}
}

func TestMissingInterfaceListsTheOthers(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	for _, name := range []string{"c", strings.Repeat("c", 40), strings.Repeat("c", 400)} {
		if _, err := open(n, name); !errors.Is(err, unix.ENODEV) || !strings.Contains(err.Error(), `"lo", "b", "a"`) {
			t.Errorf("got %v", err)
		}
	}
}

func TestOnlyRefusalsSuggestSetcap(t *testing.T) {
	if err := Error("a", "binding", unix.EPERM, NetRaw, BPF); !strings.Contains(err.Error(), "setcap cap_net_raw,cap_bpf+ep") {
		t.Error(err)
	}
	if err := Error("a", "binding", unix.EBUSY, NetRaw); strings.Contains(err.Error(), "setcap") {
		t.Error(err)
	}
}

func TestNamesInSuggestedCommandsStayText(t *testing.T) {
	bash := testenv.Program(t, "bash", "bash")
	for _, name := range []string{"eth0", "$HOME", "`true`", `a"b'c\`, "\x1b[2J", "\xff", "a;b!"} {
		word := ShellWord(name)
		if got, err := exec.Command(bash, "-c", "printf %s "+word).Output(); string(got) != name || strings.ContainsFunc(word, unicode.IsControl) {
			t.Errorf("%q became %q, which the shell read as %q: %v", name, word, got, err)
		}
	}
}

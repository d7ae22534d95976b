package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/virtio"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_VDPA") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"--no-huge"}, args...)...)
	cmd.Env = append(os.Environ(), "RUN_VDPA=1")
	return cmd
}

// echo sends frames from a virtio-user port, and requires each one back.
func echo(t *testing.T, socket string, frames int) {
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 2048})
	testenv.Must(t, err)
	port, err := virtio.OpenUser(rt, virtio.UserOptions{Socket: socket}, ethdev.Config{Pool: pool})
	testenv.Must(t, err)
	testenv.Eventually(t, "the link is up", func() bool { return port.Link().Up })
	cache := pooltest.Cache(t, pool)
	rx, rxErr := port.LeaseRx(0, cache)
	tx, err := port.LeaseTx(0, cache)
	testenv.Must(t, rxErr, err)
	defer rx.Release()
	defer tx.Release()
	for i := range frames {
		want := bytes.Repeat([]byte{2, byte(i)}, 30+7*i)
		burst := []mbuf.Buf{pooltest.Packet(t, cache, want)}
		tx.SendOrDrop(burst)
		testenv.Eventually(t, "the frame is back", func() bool { return rx.Receive(burst) == 1 })
		if got := pooltest.Bytes(burst[0]); !bytes.Equal(got, want) {
			t.Errorf("frame %d came back as %x", i, got)
		}
		cache.Free(burst[0])
	}
}

func TestServesEachDeviceAndCounts(t *testing.T) {
	prefix := testenv.SocketPath(t)
	cmd := command(t, "--sim", "mlx5,loopback=1", "--sim", "mlx5,loopback=1,profile=ro-only", "--", prefix)
	var stdout strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, t.Output()
	testenv.Must(t, cmd.Start())
	echo(t, prefix+"0", 100)
	echo(t, prefix+"1", 7)
	testenv.Must(t, cmd.Process.Signal(os.Interrupt), cmd.Wait())
	const want = `^\S+ serves ".*0"
\S+ serves ".*1"
\S+ queue 0: {Rx:{Taken:100 Completed:100( \w+:0)+} Tx:{Taken:100 Completed:100( \w+:0)+}}
\S+ queue 0: {Rx:{Taken:7 Completed:7( \w+:0)+} Tx:{Taken:7 Completed:7( \w+:0)+}}
$`
	if !regexp.MustCompile(want).MatchString(stdout.String()) {
		t.Errorf("it printed:\n%s", &stdout)
	}
	if _, err := os.Stat(prefix + "0"); err == nil {
		t.Error("the socket is left")
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		args, says string
		status     int
	}{
		{"--", "usage:", 2},
		{"--sim mlx5,profile=cx5 --", "use a ConnectX-6", 1},
	} {
		cmd := command(t, append(strings.Fields(c.args), testenv.SocketPath(t))...)
		if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != c.status || !strings.Contains(string(out), c.says) {
			t.Errorf("%s: %v\n%s", c.args, err, out)
		}
	}
}

package examples

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// bridgePorts are those of the middle of a netlab.Line.
const bridgePorts = "--no-huge --vdev net_af_packet0,iface=left --vdev net_af_packet1,iface=right"

func checkBridge(t *testing.T, line netlab.Line) {
	t.Helper()
	for _, address := range []string{netlab.RightIPv4, netlab.RightIPv6} {
		netlab.CheckPing(t, line.Left, address)
		netlab.CheckTCP(t, line, address)
	}
}

// capturePorts are ports that each read a file and write another.
type capturePorts struct {
	args, outputs []string
	size          int64 // of each input
}

func newCapturePorts(t *testing.T, ports int, frames func(port int) [][]byte) (c capturePorts) {
	for port := range ports {
		in, out := captest.Write(t, frames(port)...), filepath.Join(t.TempDir(), "out.pcap")
		c.args = append(c.args, "--vdev", fmt.Sprintf("net_pcap%d,rx_pcap=%s,tx_pcap=%s", port, in, out))
		c.outputs = append(c.outputs, out)
		info, err := os.Stat(in)
		testenv.Must(t, err)
		c.size = info.Size()
	}
	return c
}

// await waits until ports have each written as much as one reads.
func (c capturePorts) await(t *testing.T, ports ...int) {
	t.Helper()
	for _, port := range ports {
		testenv.Eventually(t, fmt.Sprint("port ", port, " has sent every frame"), func() bool {
			info, err := os.Stat(c.outputs[port])
			return err == nil && info.Size() >= c.size
		})
	}
}

func (c capturePorts) sent(t *testing.T, port int) [][]byte { return captest.Read(t, c.outputs[port]) }

// An ending is how a command line ends by itself.
type ending struct {
	line   string
	status int
	says   string
}

func checkEndings(t *testing.T, folder string, endings []ending) {
	t.Helper()
	for _, e := range endings {
		start(t, nil, folder, e.line).Expect(e.status, e.says)
	}
}

func TestForwardersExplainTheirOptions(t *testing.T) {
	for _, name := range []string{"l2fwd", "l3fwd", "l4lb", "pipeline", "mocktest"} {
		if help := start(t, nil, "examples/"+name, "--help").Expect(0, "usage: "+name).Stdout(); !strings.Contains(help, "--vdev NAME") {
			t.Errorf("%s prints no EAL options to standard output:\n%s", name, help)
		}
		if output := start(t, nil, "examples/"+name, "-- --confg x").Expect(2, name+": unknown flag: --confg", "usage: "+name).Stdout(); output != "" {
			t.Errorf("%s buries a mistake under:\n%s", name, output)
		}
	}
}

func TestForwardersEndWithTheirLastOutput(t *testing.T) {
	input := captest.Write(t, make([]byte, 1000))
	for name, counts := range map[string]string{"skeleton": "net_pcap0: received", "l2fwd": "port 0: received", "pipeline": "port 0: received"} {
		pipe := filepath.Join(t.TempDir(), "pipe")
		testenv.Must(t, syscall.Mkfifo(pipe, 0o600))
		reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
		testenv.Must(t, err)
		p := start(t, nil, "examples/"+name, fmt.Sprint("--no-huge -l ", firstCPU(t), " --vdev"), "net_pcap0,infinite_rx=1,rx_pcap="+input+",tx_pcap="+pipe)
		testenv.Must(t, reader.SetReadDeadline(time.Now().Add(testenv.Patience)))
		_, err = io.ReadFull(reader, make([]byte, 2000))
		testenv.Must(t, err, reader.Close())
		p.Expect(1, counts, "broken pipe")
	}
}

func TestForwardersEndWithTheirInterfaces(t *testing.T) {
	config := func(name string) string {
		return "-- --config " + filepath.Join(testenv.ModuleRoot(), "examples", name, name+".conf")
	}
	for _, c := range []struct{ folder, command, options, ready, counts string }{
		{"cmd/gopmd", "fwd", "--stats-period=20ms", " lost ", "Ran for"},
		{"cmd/gopmd", "fwd", "--stats-period=20ms --idle=sleep", " lost ", "Ran for"},
		{"examples/l2fwd", "", "", "forwards to", "port 1: received"},
		{"examples/pipeline", "", "", "running", "port 1: received"},
		{"examples/l3fwd", "", config("l3fwd"), "loaded", "port 1 has failed"},
		{"examples/l4lb", "", config("l4lb"), "balancing", "worker 0:"},
	} {
		t.Run(c.folder, func(t *testing.T) {
			line := netlab.LineForTest(t, netlab.VethOptions{})
			p := start(t, line.Middle, c.folder, fmt.Sprint(c.command, " -l ", firstCPU(t), " ", bridgePorts, " ", c.options)).Await(c.ready)
			testenv.Must(t, line.Middle.Delete("left"), line.Middle.Delete("right"))
			p.Expect(1, c.counts, "deleted")
		})
	}
}

func firstCPU(t *testing.T) int {
	rt, err := eal.Init(eal.Config{})
	testenv.Must(t, err)
	defer rt.Close()
	return rt.Config().CPUs[0]
}

func TestSkeleton(t *testing.T) {
	const skeleton = "examples/skeleton"
	c := newCapturePorts(t, 1, func(int) [][]byte { return [][]byte{[]byte("dst---src---\x88\xb5payload")} })
	p := start(t, nil, skeleton, "--no-huge", c.args...)
	c.await(t, 0)
	p.Stop().Expect(0, "net_pcap0: received 1 packets, sent 1\n")
	captest.Equal(t, c.sent(t, 0), [][]byte{[]byte("src---dst---\x88\xb5payload")})
	checkEndings(t, skeleton, []ending{{"", 2, "usage:"}, {"--vdev net_nil0", 2, "no such driver"}})
}

func TestMocktest(t *testing.T) {
	const mocktest = "examples/mocktest"
	checkEndings(t, mocktest, []ending{
		{"--help", 0, "--udp-port PORT"},
		{"--no-huge --vdev net_null0", 2, "name two ports"},
		{"--udp-port 65536", 2, `invalid argument "65536"`},
	})
	t.Run("Linux", func(t *testing.T) {
		line := netlab.LineForTest(t, netlab.VethOptions{})
		p := start(t, line.Middle, mocktest, bridgePorts).Await("joining")
		checkBridge(t, line)
		p.Stop().Expect(0, "blocked 0")
	})
	t.Run("models", func(t *testing.T) {
		if !barrier.HasDMA || !barrier.HasMMIO {
			t.Skip("this architecture cannot drive PCI devices")
		}
		start(t, nil, mocktest, "--no-huge --sim virtio --sim virtio").Await("joining").Stop()
	})
}

// TestRoutersCanBeWatched gives each program endless frames that are not for it.
func TestRoutersCanBeWatched(t *testing.T) {
	for name, ready := range map[string]string{"l3fwd": "loaded", "l4lb": "balancing"} {
		t.Run(name, func(t *testing.T) {
			testenv.RuntimeDirectory(t)
			config := filepath.Join(testenv.ModuleRoot(), "examples", name, name+".conf")
			p := start(t, nil, "examples/"+name, lbWorkers(t, 1)+" --no-huge --vdev net_null0 --vdev net_null1 -- --config", config).Await(ready)
			start(t, nil, "cmd/gopmd", "top --interval 20ms --count 1").Expect(0, "net_null1")
			start(t, nil, "cmd/gopmd", "capture -c 3 0 -w", filepath.Join(t.TempDir(), "out.pcapng")).Expect(0, "3 captured")
			if script := telemetryScript(t); name == "l3fwd" {
				testenv.Eventually(t, "telemetry has the router's drops", func() bool {
					return regexp.MustCompile(`": [1-9]`).Match(askDPDKScript(t, script, nil, "/l3fwd/drops")[0])
				})
			}
			p.Stop()
		})
	}
}

package tool

import (
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestSignalEndsWithAReport(t *testing.T) {
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if s == syscall.SIGHUP && signal.Ignored(s) { // the tests run under nohup
			continue
		}
		r := fwd(t, "--stats-period=20ms", "net_null0").awaitRates(1).signal(s).expect(0).report()
		if p := r.Ports[0]; p.RxPackets == 0 || p.TxPackets != p.RxPackets {
			t.Errorf("%v: report %+v", s, r)
		}
	}
}

func TestSecondSignalCutsTheDrainShort(t *testing.T) {
	server, client := memifPair(",rsize=2")
	fwd(t, "--forward-mode=txonly --idle=sleep", server) // never receives
	p := fwd(t, "--stats-period=20ms", "net_pcap0,rx_pcap="+captest.Write(t, numbered(100)...), client)
	sent := regexp.MustCompile(`net_memif0 .* tx +[1-9]`)
	testenv.Eventually(t, "the ring fills", func() bool { return sent.MatchString(p.Stderr()) })
	testenv.Eventually(t, "the process ends", func() bool { return p.Cmd.Process.Signal(syscall.SIGINT) != nil })
	if p.expect(1); !strings.Contains(p.Stderr(), "second signal") {
		t.Errorf("standard error: %s", p.Stderr())
	}
}

func TestSummary(t *testing.T) {
	p := start(t, "fwd --no-huge --max-pkt-len=1518 --vdev", "net_pcap0,rx_pcap="+captest.Write(t, make([]byte, 60), make([]byte, 1500), make([]byte, 1600))).expect(0)
	for _, want := range []string{`net_pcap0 +rx +2 +1560 .* 1\n`, `net_pcap0 +tx +2 +1560 .* 0\n`, `rx_too_long 1`} {
		if !regexp.MustCompile(want).MatchString(p.Stdout()) {
			t.Errorf("%q is not in:\n%s", want, p.Stdout())
		}
	}
}

func TestGeneratorWithoutAPeerDropsNothing(t *testing.T) {
	server, _ := memifPair("")
	for _, options := range []string{"--forward-mode=flowgen", "--forward-mode=txonly", "--tx-first"} {
		if p := fwd(t, options+" --duration=50ms", server).expect(0).report().Ports[0]; p.TxPackets != 0 || p.TxDropped != 0 {
			t.Errorf("%s: counters %+v", options, p)
		}
	}
}

func TestTxFirstWaitsForTheLink(t *testing.T) {
	server, client := memifPair("")
	first := fwd(t, "--tx-first --burst=7 --idle=sleep --stats-period=20ms", server).awaitRates(2)
	out := outputFile(t)
	sink := fwd(t, "--idle=sleep", client, "net_pcap0,tx_pcap="+out)
	awaitFrames(t, out, 7, 7*64)
	if p := first.signal(syscall.SIGINT).expect(0).report().Ports[0]; p.TxPackets != 7 || p.TxDropped != 0 {
		t.Errorf("counters %+v", p)
	}
	sink.signal(syscall.SIGINT).expect(0)
}

func oneCPU(t *testing.T) int {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

func TestDemo(t *testing.T) {
	for _, cpus := range []string{"", fmt.Sprint("-l ", oneCPU(t))} {
		p := start(t, "demo --no-huge --duration=0.5 --json "+cpus).expect(0)
		r := p.report()
		generator, forwarder := r.Ports[0], r.Ports[1]
		if generator.RxPackets == 0 || generator.RxBytes != 64*generator.RxPackets || generator.RxPackets > forwarder.TxPackets ||
			forwarder.RxPackets > generator.TxPackets || generator.TxDropped != 0 {
			t.Errorf("report %+v", r)
		}
		if left, err := os.ReadDir(p.Cmd.Dir); err != nil || len(left) > 0 {
			t.Errorf("left behind: %v (%v)", left, err)
		}
	}
}

func TestDemoNeedsNoArguments(t *testing.T) {
	text := start(t, "demo").expect(0).Output()
	if strings.Contains(text, "link down") || !strings.Contains(text, "s  sent ") || !regexp.MustCompile(`\n[1-9]\d* of \d+ packets came back`).MatchString(text) {
		t.Errorf("printed:\n%s", text)
	}
}

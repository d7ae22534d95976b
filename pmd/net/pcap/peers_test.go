package pcap_test

import (
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

// record is a packet as tshark prints it. A packet without a time has "".
type record struct {
	ethernet                 bool
	time, wireLen, len, hash string
}

func tshark(t *testing.T, path string) (records []record) {
	t.Helper()
	text, err := exec.Command(testenv.Program(t, "tshark", "tshark"), "-n", "-r", path, "-o", "frame.generate_md5_hash:TRUE", "-T", "fields",
		"-e", "frame.encap_type", "-e", "frame.time_epoch", "-e", "frame.len", "-e", "frame.cap_len", "-e", "frame.md5_hash").Output()
	testenv.Must(t, err)
	for line := range strings.Lines(string(text)) {
		// Wireshark shows some other blocks as frames, with no encapsulation.
		if f := strings.Split(strings.TrimSuffix(line, "\n"), "\t"); f[0] != "" {
			records = append(records, record{f[0] == "1", f[1], f[2], f[3], f[4]})
		}
	}
	return records
}

func parse(t *testing.T, path string) (records []record) {
	t.Helper()
	file, err := os.ReadFile(path)
	testenv.Must(t, err)
	for r := capfile.NewReader(bytes.NewReader(file)); ; {
		var p capfile.Packet
		if err := r.Next(&p); errors.Is(err, io.EOF) {
			return records
		} else if err != nil {
			t.Fatal(err)
		}
		time := ""
		if p.HasTime {
			time = fmt.Sprintf("%d.%09d", p.Time/1e9, p.Time%1e9)
		}
		records = append(records, record{p.LinkType == capfile.Ethernet, time, fmt.Sprint(p.WireLen), fmt.Sprint(len(p.Data)), fmt.Sprintf("%x", md5.Sum(p.Data))})
	}
}

// The files that are not all Ethernet have BSD loopback packets, which gain ten bytes.
func TestSharedCaptures(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testenv.Shared(t, "captures"), "*.pcap*"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no captures: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			want := tshark(t, path)
			if got := parse(t, path); !slices.Equal(got, want) {
				t.Fatalf("read\n%v\nand tshark reads\n%v", got, want)
			}
			b := newBench(t, mbuf.PoolConfig{})
			testenv.WantError(t, b.open("net_pcap0,tx_pcap=@out,rx_pcap="+path).echo(), "EOF")
			got := parse(t, b.path("out"))
			for i := range min(len(got), len(want)) {
				if want[i].time == "" {
					got[i].time = ""
				}
				if w := &want[i]; !w.ethernet {
					*w = record{true, w.time, plus(w.wireLen, 10), plus(w.len, 10), got[i].hash}
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("forwarded\n%v\nof\n%v", got, want)
			}
		})
	}
}

func plus(number string, n int) string {
	value, _ := strconv.Atoi(number)
	return strconv.Itoa(value + n)
}

// outputs writes packets of those sizes in both formats, and returns the paths.
func outputs(b *bench, sizes ...int) (paths []string) {
	b.write("in", capture(sizes...))
	for _, name := range []string{"out.pcap", "out.pcapng"} {
		p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@" + name)
		testenv.WantError(b, p.echo(), "EOF")
		testenv.Must(b, p.Close())
		paths = append(paths, b.path(name))
	}
	return paths
}

func TestWiresharkReadsOutputs(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	for _, path := range outputs(b, 1, 14, 61, 62, 9000, 262144) {
		if got, want := tshark(t, path), parse(t, b.path("in")); !slices.Equal(got, want) {
			t.Errorf("tshark reads %s as\n%v\nwant\n%v", path, got, want)
		}
	}
}

// DPDK keeps neither times nor wire lengths, so only the bytes are compared.
func TestDPDKForwardsOutputs(t *testing.T) {
	testpmd := testenv.Program(t, "dpdk-testpmd", "dpdk-dev")
	b := newBench(t, mbuf.PoolConfig{})
	for _, path := range outputs(b, slices.Repeat([]int{60, 61, 1514, 9000}, 25)...) {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		cpu, back := b.rt.Config().CPUs[0], path+".back"
		cmd := exec.CommandContext(ctx, testpmd, fmt.Sprintf("--lcores=0@%d,1@%[1]d", cpu), "--no-huge", "--no-shconf", "--no-pci", "--no-telemetry", "-m", "128",
			"--vdev", "net_pcap0,rx_pcap="+path+",tx_pcap="+back,
			"--", "--total-num-mbufs=4096", "--no-flush-rx", "--no-mlockall", "--port-topology=loop", "--stats-period=1")
		var log strings.Builder
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "RUNTIME_DIRECTORY="+b.dir), &log, &log
		testenv.Must(t, cmd.Start())
		in, err := os.Stat(b.path("in"))
		testenv.Must(t, err)
		stop := func() { cancel(); _ = cmd.Wait() } // it was killed
		t.Cleanup(func() {
			if stop(); t.Failed() {
				t.Log(log.String())
			}
		})
		testenv.Eventually(t, "testpmd has written every packet", func() bool {
			out, err := os.Stat(back)
			return err == nil && out.Size() >= in.Size()
		})
		stop()
		if got, want := parse(t, back), parse(t, path); !slices.EqualFunc(got, want, func(a, b record) bool { return a.hash == b.hash }) {
			t.Errorf("testpmd forwards %s as\n%v\nwant\n%v", path, got, want)
		}
	}
}

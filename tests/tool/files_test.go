package tool

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// numbered returns n distinct frames of many lengths, a few of them jumbo.
func numbered(n int) (frames [][]byte) {
	for i := range n {
		length := 60 + i*7%400
		if i%1000 == 999 {
			length = 9000
		}
		frames = append(frames, slices.Repeat(binary.BigEndian.AppendUint32(nil, uint32(i)), length)[:length])
	}
	return frames
}

// awaitFrames waits until a pcap file is long enough for so many frames and bytes.
func awaitFrames(t *testing.T, path string, frames, bytes int) {
	const fileHeader, recordHeader = 24, 16
	testenv.Eventually(t, "the frames are written", func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() >= int64(fileHeader+frames*recordHeader+bytes)
	})
}

// dissect returns tshark's view of each packet of a file: its time, link type,
// lengths and a hash of its bytes.
func dissect(t *testing.T, file string) (packets [][]string) {
	tshark := testenv.Program(t, "tshark", "tshark")
	out, err := exec.Command(tshark, "-n", "-r", file, "-Y", "eth", "-o", "frame.generate_md5_hash:TRUE", "-T", "fields",
		"-e", "frame.time_epoch", "-e", "frame.encap_type", "-e", "frame.len", "-e", "frame.cap_len", "-e", "frame.md5_hash").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		packets = append(packets, strings.Split(line, "\t"))
	}
	return packets
}

func TestPublicCapturesPassUnchanged(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "captures"), "*.pcap*"))
	capinfos := testenv.Program(t, "capinfos", "tshark")
	table, err := exec.Command(capinfos, append([]string{"-T", "-r", "-E", "-c"}, files...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	var want [][]string
	var outputs []string
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		in, linkType, count, out := fields[0], fields[1], fields[2], outputFile(t)
		p := fwd(t, "", "net_pcap0,rx_pcap="+in+",tx_pcap="+out)
		if p.expect(0); linkType == "ether" && count != "0" { // the driver's own tests compare the others
			want, outputs = append(want, dissect(t, in)...), append(outputs, out)
		}
	}
	// tshark is slow to start, so it reads the outputs as one file.
	joined := outputFile(t)
	merge := exec.Command(testenv.Program(t, "mergecap", "tshark"), append([]string{"-a", "-F", "nsecpcap", "-w", joined}, outputs...)...)
	if out, err := merge.CombinedOutput(); err != nil {
		t.Fatalf("mergecap: %v\n%s", err, out)
	}
	got := dissect(t, joined)
	if len(want) == 0 || len(got) != len(want) {
		t.Fatalf("%d packets went in and %d came out", len(want), len(got))
	}
	for i := range want {
		if want[i][0] == "" || want[i][0] == "0.000000000" {
			want[i][0] = got[i][0] // a simple packet block has no time
		}
		if !slices.Equal(got[i], want[i]) {
			t.Errorf("packet %d is %q, want %q", i, got[i], want[i])
		}
	}
	t.Logf("%d packets in %d of %d files", len(want), len(outputs), len(files))
}

func TestOneInputAmongTwoPortsEnds(t *testing.T) {
	frames, out := numbered(100), outputFile(t)
	fwd(t, "", "net_pcap0,rx_pcap="+captest.Write(t, frames...), "net_pcap1,tx_pcap="+out).expect(0)
	captest.Equal(t, captest.Read(t, out), frames)
}

func TestEachFileGetsAQueue(t *testing.T) {
	short, long, out0, out1 := numbered(3), numbered(5000), outputFile(t), outputFile(t)
	fwd(t, "", "net_pcap0,rx_pcap="+captest.Write(t, short...)+",rx_pcap="+captest.Write(t, long...)+",tx_pcap="+out0+",tx_pcap="+out1).expect(0)
	captest.Equal(t, captest.Read(t, out0), short)
	captest.Equal(t, captest.Read(t, out1), long)
}

func TestCutOffFileFailsAfterWhatIsWhole(t *testing.T) {
	frames, out := numbered(100), outputFile(t)
	in := captest.Write(t, frames...)
	whole, err := os.ReadFile(in)
	if err == nil {
		err = os.WriteFile(in, whole[:len(whole)-5], 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	p := fwd(t, "", "net_pcap0,rx_pcap="+in+",tx_pcap="+out).expect(1)
	captest.Equal(t, captest.Read(t, out), frames[:99])
	if p.report().Ports[0].TxPackets != 99 || !strings.Contains(p.Stderr(), in) {
		t.Errorf("printed %s%s", p.Stdout(), p.Stderr())
	}
}

// The receiver starts late, and takes one packet at a time from a small ring.
func TestBigFileWaitsForASlowPeer(t *testing.T) {
	frames := numbered(20_000)
	in := captest.Write(t, frames...)
	for options, opening := range map[string]int{"--idle=sleep": 0, "--tx-first": 32} {
		server, client := memifPair(",rsize=8")
		sender := fwd(t, options+" --stats-period=20ms", "net_pcap0,rx_pcap="+in, server).awaitRates(4)
		out := outputFile(t)
		receiver := fwd(t, "--burst=1 --idle=sleep", client, "net_pcap0,tx_pcap="+out)
		if p := sender.expect(0).report().Ports[1]; p.TxPackets != uint64(opening+len(frames)) || p.TxDropped != 0 {
			t.Fatalf("%s: counters %+v", options, p)
		}
		awaitFrames(t, out, opening+len(frames), opening*64+len(slices.Concat(frames...)))
		receiver.signal(syscall.SIGTERM).expect(0)
		captest.Equal(t, captest.Read(t, out)[opening:], frames)
	}
}

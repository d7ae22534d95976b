package ip

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/meter"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/reassembly"
	"github.com/gopmd/gopmd/sim/testnet"
)

// agreeWithDPDK requires that a C program answers each line as we did.
func agreeWithDPDK(t *testing.T, source string, questions, ours []string, args ...string) {
	testenv.Program(t, "cc", "gcc")
	if exec.Command(testenv.Program(t, "pkg-config", "pkgconf"), "libdpdk").Run() != nil {
		testenv.Missing(t, "install libdpdk-dev")
	}
	var stderr strings.Builder
	cmd := exec.Command(filepath.Join(t.TempDir(), "oracle"), args...)
	testenv.Must(t, testprog.CompileWithDPDK(source, cmd.Path))
	testenv.RuntimeDirectory(t)
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(questions, "\n")+"\n"), &stderr
	output, err := cmd.Output()
	theirs := strings.Fields(string(output))
	if err != nil || len(theirs) != len(ours) {
		t.Fatalf("%d answers to %d questions: %v\n%s", len(theirs), len(ours), err, &stderr)
	}
	for i := range ours {
		if ours[i] != theirs[i] {
			t.Fatalf("line %d, %.200s: we say %.200s, and DPDK %.200s", i, questions[i], ours[i], theirs[i])
		}
	}
}

func TestMetersMatchDPDK(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var questions, ours []string
	for round := range 200 {
		rate, burst, second := 1+random.Uint64N(500), 1+random.Uint64N(5000), 1+random.Uint64N(5000) // bytes in a millisecond
		peak := uint64(round%2) * (rate + random.Uint64N(500))
		m, err := meter.SingleRate{Rate: 1000 * rate, Burst: burst, ExcessBurst: second}.Meter()
		if peak != 0 {
			m, err = meter.TwoRate{Rate: 1000 * rate, Burst: burst, PeakRate: 1000 * peak, PeakBurst: second}.Meter()
		}
		testenv.Must(t, err)
		for now := 0; now < 1000; now += random.IntN(6) {
			length, had := 20+random.IntN(1480), meter.Color(max(0, random.IntN(8)-5))
			questions = append(questions, fmt.Sprintf("%d %d %d %d %d %d %d %d", round, rate, burst, peak, second, now, length, had))
			ours = append(ours, m.Recolor(time.Duration(now)*time.Millisecond, length, had).String())
		}
	}
	agreeWithDPDK(t, "testdata/meter.c", questions, ours)
}

// cutAtRandom returns two to four fragments of a datagram, which is as many as any build of DPDK takes.
func cutAtRandom(t *testing.T, random *rand.Rand, id int) (frames [][]byte) {
	for offset, left := 0, 2+random.IntN(3); left > 0; left-- {
		length, more := 8+8*random.IntN(150), min(left-1, 1)
		payload := string(pooltest.Noise(id+offset, length+(1-more)*random.IntN(8)))
		f := testnet.Frame{From: "192.0.2.1", To: "192.0.2.2", FragmentID: uint16(id), FragmentOffset: offset, MoreFragments: more == 1, Payload: payload}
		if id%2 == 1 {
			header := binary.BigEndian.AppendUint16([]byte{byte(packet.ProtocolUDP), 0}, uint16(offset|more))
			f = testnet.Frame{From: "2001:db8::1", To: "2001:db8::2", Protocol: 44, Payload: string(binary.BigEndian.AppendUint32(header, uint32(id))) + payload}
		}
		frames, offset = append(frames, testnet.Build(t, f)), offset+length
	}
	return frames
}

// Datagrams of both versions are shuffled together, and a tenth of their fragments are lost.
func TestReassemblyMatchesDPDK(t *testing.T) {
	random, cache := rand.New(rand.NewPCG(3, 4)), pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
	table, err := reassembly.New(reassembly.Config{})
	testenv.Must(t, err)
	defer table.Clear(cache)
	var frames [][]byte
	for id := range 200 {
		frames = append(frames, cutAtRandom(t, random, id)...)
	}
	random.Shuffle(len(frames), func(i, j int) { frames[i], frames[j] = frames[j], frames[i] })
	var questions, ours []string
	for _, frame := range frames[len(frames)/10:] {
		answer := "none"
		if whole, ok := table.Add(cache, pooltest.Packet(t, cache, frame), 0); ok {
			answer = fmt.Sprintf("%x", pooltest.Bytes(whole))
			cache.Free(whole)
		}
		questions, ours = append(questions, fmt.Sprintf("%x", frame)), append(ours, answer)
	}
	if !slices.ContainsFunc(ours, func(answer string) bool { return answer != "none" }) {
		t.Error("no datagram became whole")
	}
	agreeWithDPDK(t, "testdata/reassembly.c", questions, ours, "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "--log-level=error", "-m64", fmt.Sprint("--lcores=0@", testenv.FirstCPU(t)))
}

package examples

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

const pipeline = "examples/pipeline"

func TestPipeline(t *testing.T) {
	oneCPU := fmt.Sprint("-l ", firstCPU(t), " ")
	for name, options := range map[string]string{"one CPU": oneCPU + "--workers 3", "all CPUs": "--workers 2", "many workers": "--workers 16"} {
		t.Run(name+"/order", func(t *testing.T) { testPipelineOrder(t, options) })
		t.Run(name+"/interrupted", func(t *testing.T) { testPipelineInterrupted(t, options) })
	}
	t.Run("Linux", func(t *testing.T) {
		line := netlab.LineForTest(t, netlab.VethOptions{})
		p := start(t, line.Middle, pipeline, bridgePorts).Await("running")
		checkBridge(t, line)
		p.Stop()
	})
	checkEndings(t, pipeline, []ending{
		{"--help", 0, "--workers N"},
		{"--no-huge", 2, "no port is named"},
		{"--workers 0", 2, "N is 1 to 128"},
		{"--workers 129", 2, "N is 1 to 128"},
	})
}

const (
	pipelineFrames = 20000
	sequenceAt     = 60 // a frame's flow is all that comes before
)

// interleavedFlows returns numbered frames of 500 UDP flows, in short trains.
func interleavedFlows(port int) (frames [][]byte) {
	random, flow := rand.New(rand.NewPCG(1, uint64(port))), 0
	for i := range pipelineFrames {
		if random.IntN(3) == 0 {
			flow = random.IntN(500)
		}
		frame := make([]byte, sequenceAt+4)
		ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4})
		udp := packet.IPv4(ip).Encode(packet.IPv4Fields{
			Source: netip.AddrFrom4([4]byte{192, 0, 2, byte(flow % 7)}), Destination: netip.AddrFrom4([4]byte{198, 51, 100, byte(port)}),
			Protocol: packet.ProtocolUDP,
		})
		packet.UDP(udp).Encode(packet.UDPFields{SourcePort: uint16(1024 + flow), DestinationPort: 9})
		binary.BigEndian.PutUint32(frame[sequenceAt:], uint32(i))
		frames = append(frames, frame)
	}
	return frames
}

func testPipelineOrder(t *testing.T, options string) {
	c := newCapturePorts(t, 3, interleavedFlows)
	p := start(t, nil, pipeline, "--no-huge "+options, c.args...)
	c.await(t, 0, 1, 2)
	output := p.Stop().Stdout()
	byFlow := func(frames [][]byte) [][]byte {
		slices.SortStableFunc(frames, func(a, b []byte) int { return bytes.Compare(a[:sequenceAt], b[:sequenceAt]) })
		return frames
	}
	for from, to := range []int{1, 0, 2} {
		if !slices.EqualFunc(byFlow(c.sent(t, to)), byFlow(interleavedFlows(from)), bytes.Equal) {
			t.Errorf("port %d did not send each flow of port %d whole and in order", to, from)
		}
	}
	if strings.Contains(output, ": 0 packets") || sumOf(output, `(\d+) packets`) != 3*pipelineFrames {
		t.Error("the workers did not share the packets")
	}
}

// The input is endless, so packets are between the stages at the end. A leak would fail the exit.
func testPipelineInterrupted(t *testing.T, options string) {
	c := newCapturePorts(t, 1, interleavedFlows)
	endless, _, _ := strings.Cut(c.args[1], ",tx_pcap")
	p := start(t, nil, pipeline, "--no-huge --vdev net_ring0 "+options, "--vdev", endless+",infinite_rx=1").Await("running")
	used := func() int64 { spent, _ := netlab.CPUTime(p.Cmd.Process); return spent.Milliseconds() }
	begun := used()
	testenv.Eventually(t, "it has forwarded for a while", func() bool { return p.Exited() || used() > begun+100 })
	output := p.Stop().Stdout()
	received := sumOf(output, `received (\d+)`)
	if received == 0 || received != sumOf(output, `(\d+) packets`) || received != sumOf(output, `(?:sent|dropped) (\d+)`) {
		t.Error("the counts do not add up")
	}
}

// sumOf adds the numbers that a pattern's group matches.
func sumOf(text, pattern string) (sum int) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(match[1])
		sum += n
	}
	return sum
}

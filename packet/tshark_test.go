package packet_test

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestTsharkAcceptsChecksums(t *testing.T) {
	tshark := testenv.Program(t, "tshark", "tshark")
	c := newCache(t, mbuf.PoolConfig{})
	var capture bytes.Buffer
	var want []string
	w := pcapgo.NewWriter(&capture)
	equal(t, "pcap", w.WriteFileHeader(1<<16, layers.LinkTypeEthernet), nil)
	// tshark prints 1 for a good checksum and 0 for a bad one.
	add := func(s spec, frame []byte, transport string) {
		equal(t, "pcap", w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame), nil)
		if s.source.Is4() {
			transport = "1 " + transport
		}
		want = append(want, transport)
	}
	for _, s := range variety(3001) {
		_, translate := s.translated(s.destination.Next(), s.destination.Prev(), 50000, 50001)
		b := s.large(t, c, 1199, 37, 501)
		equal(t, "rewritten before cutting", translate(b), true)
		for _, frame := range wireFrames(t, c, b) {
			add(s, frame, "1")
		}
		packet.FinishChecksum(b)
		_, translate = s.translated(s.source.Prev(), s.destination.Next(), 50002, 50003)
		equal(t, "rewritten when finished", translate(b), true)
		frame := pooltest.Bytes(b)
		add(s, frame, "1")
		frame[len(frame)-1]++
		add(s, frame, "0")
		c.Free(b)
	}
	args := []string{"-n", "-r", "-", "-T", "fields"}
	for _, protocol := range []string{"ip", "tcp", "udp"} {
		args = append(args, "-o", protocol+".check_checksum:TRUE", "-e", protocol+".checksum.status")
	}
	cmd := exec.CommandContext(t.Context(), tshark, args...)
	cmd.Stdin = &capture
	out, err := cmd.Output()
	equal(t, "tshark", err, nil)
	var got []string
	for line := range strings.Lines(string(out)) {
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("checksum verdicts:\n got %q\nwant %q", got, want)
	}
}

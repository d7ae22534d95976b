package tool

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/packet"
)

// firstFrames returns the first n frames that a program writes to a pcap port.
// The file is a pipe, so that an endless generator fills no disk.
func firstFrames(t *testing.T, n int, launch func(path string) (stop func())) (frames [][]byte) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	pipe, err := os.OpenFile(path, os.O_RDWR, 0) // neither waits for a writer nor sees one leave
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	if err := pipe.SetReadDeadline(time.Now().Add(testenv.Patience)); err != nil {
		t.Fatal(err)
	}
	defer launch(path)()
	r, err := pcapgo.NewReader(pipe)
	for err == nil && len(frames) < n {
		var frame []byte
		frame, _, err = r.ReadPacketData()
		frames = append(frames, frame)
	}
	if err != nil {
		t.Fatal(err)
	}
	return frames
}

// wrongSums returns TCP and UDP frames of both IP versions, with wrong checksums.
func wrongSums(n int) (frames [][]byte) {
	for i := range n {
		frame := bytes.Repeat([]byte{byte(i) | 1}, 80+i)
		protocol := []packet.Protocol{packet.ProtocolUDP, packet.ProtocolTCP}[i%2]
		var transport []byte
		if i%4 < 2 {
			ip := packet.IPv4(packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4}))
			transport = ip.Encode(packet.IPv4Fields{Source: netip.MustParseAddr("192.0.2.1"), Destination: netip.MustParseAddr("192.0.2.2"), Protocol: protocol})
			ip.SetChecksum(1)
		} else {
			ip := packet.IPv6(packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv6}))
			transport = ip.Encode(packet.IPv6Fields{Source: netip.MustParseAddr("2001:db8::1"), Destination: netip.MustParseAddr("2001:db8::2"), NextHeader: protocol})
		}
		binary.BigEndian.PutUint16(transport[4:], uint16(len(transport))) // UDP's length
		transport[12] = packet.TCPLen / 4 << 4                            // TCP's header length
		frames = append(frames, frame)
	}
	return frames
}

func TestFramesMatchTestpmd(t *testing.T) {
	const count, headers = 1100, 42 // more than flowgen's flows
	in := captest.Write(t, append(wrongSums(100), numbered(898)...)...)
	for name, c := range map[string]struct {
		options, theirs string
		ownMAC          bool // the source address is the port's, which differs
		generated       bool // the payload is whatever the buffer held
	}{
		"macswap": {options: "--forward-mode=macswap"},
		"mac":     {options: "--forward-mode=mac --eth-peer=0,02:11:22:33:44:55", ownMAC: true},
		"csum":    {options: "--forward-mode=csum", ownMAC: true},
		"txonly":  {options: "--forward-mode=txonly", ownMAC: true, generated: true},
		"chained": {options: "--forward-mode=txonly --txpkts=20,30,100 --tx-ip=192.0.2.1,192.0.2.2 --tx-udp=5,6", ownMAC: true, generated: true},
		// In this mode alone, testpmd's length includes an FCS.
		"flowgen": {options: "--forward-mode=flowgen", theirs: "--txpkts=68", generated: true},
	} {
		t.Run(name, func(t *testing.T) {
			n, device := count, "net_pcap0,tx_pcap="
			if !c.generated {
				n, device = 998, "net_pcap0,rx_pcap="+in+",tx_pcap="
			}
			want := firstFrames(t, n, func(path string) func() {
				return testpmd.Run(t, testpmd.Options{CPU: oneCPU(t), EAL: []string{"--vdev", device + path},
					Args: strings.Fields("--no-flush-rx " + c.options + " " + c.theirs)}).Kill
			})
			got := firstFrames(t, n, func(path string) func() {
				p := fwd(t, c.options, device+path)
				return p.Kill
			})
			for _, frame := range slices.Concat(got, want) {
				if c.ownMAC {
					clear(frame[6:12])
				}
				if c.generated {
					clear(frame[headers:])
				}
			}
			captest.Equal(t, got, want)
		})
	}
}

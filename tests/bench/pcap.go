package main

import (
	"bytes"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// loopedFrames leaves room in the pool, where DPDK holds each frame in a buffer.
const loopedFrames = 4096

func init() {
	register(suite{
		name: "pcap-loop", order: 37, prepare: writeLoopedFile,
		rows: []row{{title: "macswap on a pcap file of 4,096 frames, looped with infinite_rx=1", unit: "Mpps", wanted: "1.0x"}},
		ours: loopedMACSwap(gopmd{}), reference: loopedMACSwap(dpdk{}),
	})
}

func (l *lab) loopedFile() string { return filepath.Join(l.dir, "looped.pcap") }

// loopedMACSwap names no output, so either program frees what it sends.
func loopedMACSwap(p server) measure {
	return single(func(l *lab) (float64, error) {
		return l.rate(p, end{cpu: l.cpus[1], vdev: "net_pcap0,infinite_rx=1,rx_pcap=" + l.loopedFile(), mode: "macswap"})
	})
}

// writeLoopedFile saves UDP datagrams between random hosts.
func writeLoopedFile(l *lab) error {
	const headersLen = 14 + 20 + 8
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	if err := w.WriteFileHeader(1<<16, layers.LinkTypeEthernet); err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(1, 2))
	octet := func() byte { return byte(random.Uint32()) }
	mac := func() net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, octet(), octet()} }
	ip := func() net.IP { return net.IP{198, 18, octet(), octet()} }
	for i := range loopedFrames {
		frame := gopacket.NewSerializeBuffer()
		if err := gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true},
			&layers.Ethernet{SrcMAC: mac(), DstMAC: mac(), EthernetType: layers.EthernetTypeIPv4},
			&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: ip(), DstIP: ip()},
			&layers.UDP{SrcPort: 9, DstPort: 9}, make(gopacket.Payload, max(l.size-headersLen, 0))); err != nil {
			return err
		}
		length := len(frame.Bytes())
		if err := w.WritePacket(gopacket.CaptureInfo{Timestamp: time.UnixMicro(int64(i)), CaptureLength: length, Length: length}, frame.Bytes()); err != nil {
			return err
		}
	}
	return os.WriteFile(l.loopedFile(), file.Bytes(), 0o600)
}

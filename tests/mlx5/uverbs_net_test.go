package mlx5_test

import (
	"bytes"
	"context"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
)

func init() {
	overUverbs("packets", (*uverbsGuest).checkPackets)
	overUverbs("strides and timestamps", (*uverbsGuest).checkStrides)
}

func (g *uverbsGuest) checkStrides() {
	p := g.openPortWith(",lro=1", true)
	if p.port.InSoftware().Timestamps {
		g.Error("the kernel does not let the adapter's clock be read")
	}
	p.exchange(p.port.Info().MAC, 60, 61, 1514, 128)
}

// uverbsPort is a port whose frames come back, with all its queues.
type uverbsPort struct {
	*uverbsGuest
	port   *ethdev.Port
	cache  *mbuf.Cache
	tx     *ethdev.TxQueue
	rx     []*ethdev.RxQueue
	serial uint16
}

func (g *uverbsGuest) checkPackets() {
	device, err := uverbs.Find(host.Linux{}, g.address)
	g.must(err)
	netdev := func(attribute string) string {
		text, err := os.ReadFile("/sys/class/net/" + device.Netdev + "/" + attribute)
		g.must(err)
		return strings.TrimSpace(string(text))
	}
	g.Cleanup(func() {
		if mtu, flags := netdev("mtu"), netdev("flags"); mtu != "1500" || flags != "0x1003" {
			g.Errorf("the kernel's interface is left with MTU %s and flags %s", mtu, flags)
		}
	})
	p := g.openPort()
	info := p.port.Info()
	if info.MAC.String() != netdev("address") || info.MTU != 1500 || netdev("mtu") != "1500" {
		g.Errorf("the port is %+v, and the kernel's interface %s with MTU %s", info, netdev("address"), netdev("mtu"))
	}
	for range 20 { // which takes each ring round
		p.exchange(info.MAC, 60, 61, 128, 269, 291, 1000, 1513, 1514)
	}
	p.exchange(packet.MAC{1, 0, 0x5e, 0, 0, 9}, 60, 70, 80, 90)

	// Were the stranger's frame let in, it would arrive in place of the next.
	stranger := packet.MAC{2, 9, 9, 9, 9, 9}
	p.send(p.frame(stranger, 60))
	p.exchange(info.MAC, 60, 60, 60, 60)
	g.must(p.port.SetPromiscuous(true))
	if flags := netdev("flags"); flags != "0x1303" {
		g.Errorf("the promiscuous interface has flags %s", flags)
	}
	p.exchange(stranger, 60, 1514)
	g.must(p.port.SetPromiscuous(false), p.port.SetMTU(9000), p.waitLink())
	p.exchange(info.MAC, 60, 2049, 9014)

	// The port follows what the administrator does to the interface.
	link, err := netlink.LinkByName(device.Netdev)
	g.must(err)
	g.must(netlink.LinkSetMTU(link, 1500), netlink.LinkSetHardwareAddr(link, stranger[:]))
	testenv.Eventually(g, "the new MTU and address", func() bool { return p.port.Info().MTU == 1500 && p.port.Info().MAC == stranger })
	g.must(netlink.LinkSetHardwareAddr(link, info.MAC[:]), netlink.LinkSetMTU(link, 4000), netlink.LinkSetDown(link))
	testenv.Eventually(g, "the link to fall", func() bool { return !p.port.Link().Up && p.port.Info().MTU == 4000 && p.port.Info().MAC == info.MAC })
	g.must(netlink.LinkSetUp(link), p.waitLink())
	for _, rx := range p.rx { // which adopt their new rings
		rx.Receive(make([]mbuf.Buf, 1))
	}
	p.exchange(info.MAC, 60, 4014)
	g.must(netlink.LinkSetMTU(link, 1500))
	testenv.Eventually(g, "the old MTU", func() bool { return p.port.Info().MTU == 1500 })
}

func (g *uverbsGuest) openPort() *uverbsPort { return g.openPortWith("", false) }

func (g *uverbsGuest) openPortWith(keys string, timestamps bool) *uverbsPort {
	pool, err := mbuf.NewPool(g.rt.Memory(), mbuf.PoolConfig{Size: 4096})
	g.keep(pool, err)
	p := &uverbsPort{uverbsGuest: g}
	p.port, err = ethdev.Open(g.rt, g.address+keys, ethdev.Config{Pool: pool, Queues: 2, Depth: 64, Timestamps: timestamps})
	g.keep(p.port, err)
	p.cache = pool.NewCache()
	g.must(p.waitLink())
	g.Cleanup(p.cache.Close)
	p.tx, err = p.port.LeaseTx(0, p.cache)
	g.must(err)
	g.Cleanup(p.tx.Release)
	for i := range 2 {
		rx, err := p.port.LeaseRx(i, p.cache)
		g.must(err)
		g.Cleanup(rx.Release)
		p.rx = append(p.rx, rx)
	}
	return p
}

func (p *uverbsPort) waitLink() error {
	ctx, cancel := context.WithTimeout(p.Context(), testenv.Patience)
	defer cancel()
	return p.port.WaitLink(ctx)
}

// frame returns a UDP packet that differs from all others in flow and contents.
func (p *uverbsPort) frame(to packet.MAC, size int) []byte {
	p.serial++
	frame := make([]byte, size)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: packet.MAC{2, 0, 0, 0, 0, 7}, Type: packet.EtherTypeIPv4})
	udp := packet.IPv4(ip).Encode(packet.IPv4Fields{
		Source: netip.MustParseAddr("192.0.2.1"), Destination: netip.MustParseAddr("192.0.2.2"), Protocol: packet.ProtocolUDP, TTL: 1,
	})
	payload := packet.UDP(udp).Encode(packet.UDPFields{SourcePort: p.serial, DestinationPort: 9})
	for i := range payload {
		payload[i] = byte(i%251 + int(p.serial))
	}
	return frame
}

func (p *uverbsPort) send(frames ...[]byte) {
	burst := make([]mbuf.Buf, len(frames))
	if !p.cache.AllocBulk(burst) {
		p.Fatal("the pool is empty")
	}
	for i, b := range burst {
		if !p.cache.Write(b, frames[i]) {
			p.Fatal("the pool is empty")
		}
	}
	testenv.Eventually(p, "room to send", func() bool {
		burst = burst[p.tx.Send(burst):]
		return len(burst) == 0
	})
}

// exchange sends frames, and wants each back intact, in order, on its RSS queue.
func (p *uverbsPort) exchange(to packet.MAC, sizes ...int) {
	p.Helper()
	rss, err := p.port.RSS()
	p.must(err)
	hasher, err := packet.NewHasher(rss.Key, rss.Fields)
	p.must(err)
	var frames [][]byte
	due := make([][][]byte, len(p.rx))
	for _, size := range sizes {
		frame := p.frame(to, size)
		hash, _ := hasher.Frame(frame)
		queue := rss.Table[hash%uint32(len(rss.Table))]
		frames, due[queue] = append(frames, frame), append(due[queue], frame)
	}
	start := time.Now()
	p.send(frames...)
	left, burst := len(frames), make([]mbuf.Buf, 32)
	testenv.Eventually(p, "the frames", func() bool {
		for queue, rx := range p.rx {
			for _, b := range burst[:rx.Receive(burst)] {
				got := make([]byte, b.Len())
				b.CopyTo(got, 0)
				if nanos, ok := b.Timestamp(); ok && time.Unix(0, nanos).Sub(start).Abs() > time.Since(start)+time.Second {
					p.Errorf("a frame that was sent at %v is stamped %v", start, time.Unix(0, nanos))
				}
				p.cache.Free(b)
				if len(due[queue]) == 0 || !bytes.Equal(got, due[queue][0]) {
					p.Fatalf("of %v bytes to %v, queue %d got %d that were not due: %.64x", sizes, to, queue, len(got), got)
				}
				due[queue], left = due[queue][1:], left-1
			}
		}
		return left == 0
	})
}

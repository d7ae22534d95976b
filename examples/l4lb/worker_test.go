package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/table"
)

var hostMAC = packet.MAC{2, 0, 0, 0, 0, 9}

// rig turns one worker on its own clock, and plays the hosts on both sides.
type rig struct {
	*worker
	hostRx [2]*ethdev.RxQueue
	hostTx [2]*ethdev.TxQueue
}

func newRig(t *testing.T, backends int) *rig {
	text := head
	for i := range backends {
		text += fmt.Sprintf("backend [2001:db8:1::%x]:8000\n", 2+i)
	}
	c, err := parseConfig(strings.NewReader(text))
	config, _, argsErr := eal.ParseArgs([]string{"--no-huge", "--log-level=error"})
	testenv.Must(t, err, argsErr)
	rt, err := eal.Init(config)
	testenv.Must(t, err)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	testenv.Must(t, err)
	r, lb, cache := new(rig), &balancer{connections: 16}, pool.NewCache()
	t.Cleanup(func() {
		cache.Close()
		testenv.Must(t, rt.Close()) // which reports leaked buffers
	})
	lease := func(port *ethdev.Port) (*ethdev.RxQueue, *ethdev.TxQueue) {
		rx, rxErr := port.LeaseRx(0, cache)
		tx, txErr := port.LeaseTx(0, cache)
		testenv.Must(t, rxErr, txErr)
		t.Cleanup(func() { rx.Release(); tx.Release() })
		return rx, tx
	}
	for side := range 2 {
		ours, theirs, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, ethdev.Config{Pool: pool, Depth: 256})
		testenv.Must(t, err)
		lb.ports = append(lb.ports, ours)
		r.hostRx[side], r.hostTx[side] = lease(theirs)
	}
	lb.config.Store(c)
	testenv.Must(t, lb.setUp())
	r.worker, err = lb.newWorker(0, cache)
	testenv.Must(t, err)
	for side, port := range lb.ports {
		r.rx[side], r.tx[side] = lease(port)
	}
	r.turn(0)
	return r
}

func (r *rig) buffer(frame []byte) mbuf.Buf {
	b, _ := r.cache.Alloc()
	r.cache.Write(b, frame)
	return b
}

func (r *rig) inject(side int, frame []byte) {
	r.hostTx[side].SendOrDrop([]mbuf.Buf{r.buffer(frame)})
	r.turn(r.now)
}

func (r *rig) sent(side int) (frames [][]byte) {
	for one := make([]mbuf.Buf, 1); r.hostRx[side].Receive(one) == 1; r.cache.Free(one...) {
		frames = append(frames, slices.Clone(one[0].Bytes()))
	}
	return frames
}

func (r *rig) answer(server netip.Addr) {
	r.inject(back, packet.NeighbourMessage{SenderAddr: r.current.gateway, SenderMAC: r.macs[back], TargetAddr: server}.Answer(hostMAC).AppendFrame(nil))
}

// datagram returns a frame from a client to the service.
func (r *rig) datagram(client netip.AddrPort) packet.Ethernet {
	frame, service := packet.Ethernet(make([]byte, 64)), r.current.service
	ip := frame.Encode(packet.EthernetFields{Destination: r.macs[front], Source: hostMAC, Type: packet.EtherTypeIPv6})
	udp := packet.IPv6(ip).Encode(packet.IPv6Fields{Source: client.Addr(), Destination: service.Addr(), NextHeader: packet.ProtocolUDP, HopLimit: 9})
	packet.UDP(udp).Encode(packet.UDPFields{SourcePort: client.Port(), DestinationPort: service.Port()})
	return frame
}

// BIG TCP states no length, and may have a jumbo payload option.
func TestBigTCPIsBalanced(t *testing.T) {
	const payload = 100_000
	r := newRig(t, 1)
	server := r.current.backends[0]
	r.answer(server.addr.Addr())
	for next, options := range map[byte][]byte{6: nil, 0: {6, 0, 0xc2, 4, 0, 1, 0x86, 0xbc}} {
		const start = packet.EthernetLen + packet.IPv6Len
		small := r.datagram(r.clientOf(server))
		frame := slices.Concat(small[:start], options, small[start:][:4], []byte{8: 5 << 4, 15: 0}, make([]byte, payload))
		copy(frame[packet.EthernetLen+4:], []byte{0, 0, next})
		b := r.buffer(frame)
		b.SetUnfinishedChecksum(start+len(options), 16)
		b.SetSegmentSize(1000)
		r.sent(back)
		r.sort(b, front) // a port would split it on the way
		r.turn(r.now)
		pieces, arrived := make([]mbuf.Buf, 256), 0
		for _, b := range pieces[:r.hostRx[back].Receive(pieces)] {
			if key, _ := table.FlowKeyOf(b.Bytes()); key.Destination() == server.addr {
				arrived += b.Len() - start - packet.TCPLen
			}
			r.cache.Free(b)
		}
		if arrived != payload {
			t.Errorf("%d bytes reached the back end; %v", arrived, r.counts)
		}
	}
}

// clientOf returns a client that ranks a back end first.
func (r *rig) clientOf(server *backend) netip.AddrPort {
	for port := uint16(1); ; port++ {
		if client := netip.AddrPortFrom(netip.MustParseAddr("2001:db8::2"), port); choose(r.current.backends, client, true) == server {
			return client
		}
	}
}

// place returns where a client's packet goes, or zero.
func (r *rig) place(frame []byte) (server netip.AddrPort) {
	r.sent(back)
	r.inject(front, frame)
	for _, frame := range r.sent(back) {
		key, _ := table.FlowKeyOf(frame)
		server = key.Destination()
	}
	return server
}

func TestRestartWaitsForASlowBackEnd(t *testing.T) {
	r := newRig(t, 3)
	quick, slow, dead := r.current.backends[0], r.current.backends[1], r.current.backends[2]
	r.answer(quick.addr.Addr())
	check := func(favourite *backend, want netip.AddrPort) {
		t.Helper()
		if got := r.place(r.datagram(r.clientOf(favourite))); got != want {
			t.Errorf("at %v a client of %v went to %v, want %v", r.now, favourite.addr, got, want)
		}
	}
	check(quick, quick.addr)
	check(slow, netip.AddrPort{})
	check(dead, netip.AddrPort{})
	r.answer(slow.addr.Addr())
	check(slow, slow.addr)
	r.turn(answerTime)
	check(dead, choose([]*backend{quick, slow}, r.clientOf(dead), true).addr)
}

func TestEveryBackEndIsHeardThroughShortQueues(t *testing.T) {
	r := newRig(t, maxBackends)
	for r.now < answerTime {
		for _, frame := range r.sent(back) {
			question, _ := packet.ParseNeighbourMessage(frame)
			r.answer(question.TargetAddr)
		}
		r.turn(r.now + 5*askGap)
	}
	for _, server := range r.current.backends {
		if server.mac.Load() == nil {
			t.Fatalf("%v was never heard", server.addr)
		}
	}
}

func TestDropsAreCounted(t *testing.T) {
	r := newRig(t, 1)
	r.answer(r.current.backends[0].addr.Addr())
	frame := r.datagram(r.clientOf(r.current.backends[0]))
	tagged := r.buffer(frame)
	tagged.SetVLAN(mbuf.VLAN{})
	r.sort(tagged, front)
	frame.SetSource(packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}) // replies would go to everybody
	r.inject(front, frame)
	r.inboxes[0].Enqueue(r.buffer(frame))
	if r.counts.atExit = discard(r.inboxes[0]); r.counts != (counts{foreign: 2, atExit: 1}) {
		t.Error(r.counts)
	}
}

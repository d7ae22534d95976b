package mlx5rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

const (
	arpInterval = 250 * time.Millisecond
	arpTries    = 20
)

// arpAgent asks and answers ARP for a host, from a goroutine that sleeps until a
// frame comes.
type arpAgent struct {
	ip  netip.Addr
	mac packet.MAC

	asking sync.Mutex // held for the whole of a question

	mu     sync.Mutex
	queues *frameQueues
	wanted netip.Addr
	answer chan packet.MAC
}

// startARP leaves what it makes in parts, even if it fails.
func startARP(h *host, parts *mlx5.Closers) (*arpAgent, error) {
	queues, err := newFrameQueues(h.hca, packet.EtherTypeARP, parts)
	if err != nil {
		return nil, err
	}
	stop, err := eventfd.New()
	if err != nil {
		return nil, err
	}
	a := &arpAgent{ip: h.source.IP, mac: h.mac, queues: queues}
	var running sync.WaitGroup
	running.Go(func() { a.serve(stop) })
	parts.Push(mlx5.CloserFunc(func() error {
		stop.Signal()
		running.Wait()
		stop.Close()
		return nil
	}))
	return a, nil
}

func (a *arpAgent) serve(stop eventfd.FD) {
	cq := a.queues.cq
	fds := []unix.PollFd{{Fd: int32(stop), Events: unix.POLLIN}, {Fd: int32(cq.Fd()), Events: unix.POLLIN}}
	for fds[0].Revents == 0 {
		a.mu.Lock()
		cq.TakeEvent()
		a.queues.poll(a.take)
		cq.Arm()
		a.mu.Unlock()
		if _, err := unix.Poll(fds, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func (a *arpAgent) take(frame []byte) {
	arp := packet.ARP(packet.Ethernet(frame).Payload())
	if !arp.Valid() || arp.TargetAddr() != a.ip {
		return
	}
	if arp.SenderAddr() == a.wanted {
		a.wanted = netip.Addr{}
		a.answer <- arp.SenderMAC()
	}
	if arp.Operation() == packet.ARPRequest {
		a.send(arp.SenderMAC(), packet.ARPFields{Operation: packet.ARPReply, TargetMAC: arp.SenderMAC(), TargetAddr: arp.SenderAddr()})
	}
}

func (a *arpAgent) send(to packet.MAC, fields packet.ARPFields) {
	var frame [shortFrame]byte
	fields.SenderMAC, fields.SenderAddr = a.mac, a.ip
	packet.ARP(packet.Ethernet(frame[:]).Encode(packet.EthernetFields{Destination: to, Source: a.mac, Type: packet.EtherTypeARP})).Encode(fields)
	a.queues.send(&frame)
}

// resolve asks each time, as nothing would tell a cache that a peer had moved.
func (a *arpAgent) resolve(peer netip.Addr) (packet.MAC, error) {
	a.asking.Lock()
	defer a.asking.Unlock()
	answer := make(chan packet.MAC, 1)
	a.mu.Lock()
	a.wanted, a.answer = peer, answer
	a.mu.Unlock()
	for range arpTries {
		a.mu.Lock()
		a.send(packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, packet.ARPFields{Operation: packet.ARPRequest, TargetAddr: peer})
		a.mu.Unlock()
		select {
		case mac := <-answer:
			return mac, nil
		case <-time.After(arpInterval):
		}
	}
	return packet.MAC{}, fmt.Errorf("%v does not answer ARP: check the link, and give next_hop if it is behind a router", peer)
}

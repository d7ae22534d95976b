package afpacket

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

type device struct {
	*netif.Interface
	options   Options
	sockets   []*socket
	receivers []*receiver
	senders   []*sender

	members netif.Memberships
	ownOnly atomic.Bool // virtual links have no filter, so receivers apply one
}

func openDevice(o Options, s ethdev.Setup) (ethdev.Backend, error) {
	iface, err := netif.Open(o.Interface)
	if err != nil {
		return nil, err
	}
	iface.OnChange(s.Changed)
	d := &device{Interface: iface, options: o, members: netif.Memberships{}}
	if err := d.openQueues(s); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *device) openQueues(s ethdev.Setup) error {
	if err := d.openReceivers(s); err != nil {
		return err
	}
	for i := range s.TxQueues {
		// A socket with a transmit ring can send nothing else, hence several.
		mapped, plain, wide := d.newSocket(), d.newSocket(), d.newSocket()
		for _, sock := range []*socket{mapped, plain, wide} {
			if sock.prepareSending(d.options, d.Index); sock == mapped {
				sock.mapRing(unix.PACKET_TX_RING, d.options)
			}
			if sock.err != nil {
				return d.Error(fmt.Sprint("transmit queue ", i), sock.err, netif.NetRaw)
			}
		}
		d.senders = append(d.senders, &sender{
			usual: newTxRing(mapped), plain: frameio.New(plain.fd), spare: wide, iface: d.Interface,
		})
	}
	return nil
}

// laneKinds returns the lanes that a queue needs. Each costs Linux a call for every frame.
func (d *device) laneKinds() []kind {
	kinds := []kind{usualFrames}
	if d.Kind != "device" || d.Loopback { // no NIC merges SCTP packets
		kinds = append(kinds, sctpFrames)
	}
	probe := d.newSocket()
	if probe.growBuffer(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF); probe.cramped() && d.options.FrameSize < wideRxRing.FrameSize {
		kinds = append(kinds, wideFrames)
	}
	return kinds
}

func (d *device) openReceivers(s ethdev.Setup) error {
	kinds := d.laneKinds()
	groups := make([]fanoutGroup, len(kinds))
	for i := range s.RxQueues {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return d.Error(fmt.Sprint("receive queue ", i), err)
		}
		r := &receiver{iface: d.Interface, epoll: epoll}
		d.receivers = append(d.receivers, r)
		for n, frames := range kinds {
			sock := d.newSocket()
			if sock.prepareReceiving(d.options, frames); s.RxQueues > 1 {
				sock.join(&groups[n], fanoutModes[d.options.Fanout], d.Index)
			}
			if sock.attach(filter(frames, kinds, uint32(max(d.options.FrameSize, defaultFrameSize)-rxOverhead))); s.RxQueues == 1 {
				sock.bind(d.Index, unix.ETH_P_ALL)
			}
			if sock.err != nil {
				return d.Error(fmt.Sprint("receive queue ", i), sock.err, netif.NetRaw)
			}
			l := &lane{
				ring: sock.ring, fd: sock.fd, port: s.Port, stamps: s.Timestamps, ownOnly: &d.ownOnly, iface: d.Interface,
				socket: sock, stall: stall{log: s.Log.With().Int("queue", i).Logger()},
			}
			if frames == sctpFrames {
				l.cutter = new(cutter)
			} else {
				l.large = frameio.New(sock.fd)
			}
			r.lanes = append(r.lanes, l)
		}
	}
	return nil
}

func (d *device) newSocket() *socket {
	s := newSocket()
	d.sockets = append(d.sockets, s)
	return s
}

func (d *device) Info() ethdev.Info {
	info := d.Interface.Info()
	info.Offloads, info.Timestamps = mbuf.OffloadChecksum, true
	if !d.options.QdiscBypass { // on that path Linux drops what the NIC cannot cut
		info.Offloads |= mbuf.OffloadSegmentation
	}
	return info
}

func (d *device) Receiver(queue int) ethdev.Receiver { return d.receivers[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return d.senders[queue] }

// SetFilter is exact if it needs no more than Linux's word on whether a frame is for this host.
func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	if err := d.Admit(d.sockets[0].fd, d.members, f); err != nil {
		return false, err
	}
	ownOnly := !f.Promiscuous && len(f.Unicast) == 0
	d.ownOnly.Store(ownOnly)
	return len(f.VLANs) == 0 && (f.Promiscuous || ownOnly && f.AllMulticast), nil
}

func (d *device) Counters() map[string]uint64 { return d.AllCounters(d.sockets[0].fd) }

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	var total uint64
	for _, r := range d.receivers {
		for _, l := range r.lanes {
			total += l.missed.read(l.fd)
		}
	}
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: total}
}

func (d *device) Stop() error {
	d.Interface.Close()
	return d.Admit(d.sockets[0].fd, d.members, ethdev.Filter{})
}

func (d *device) Close() (err error) {
	// Each close waits for an RCU grace period, which they can share.
	results := make(chan error)
	for _, s := range d.sockets {
		go func() { results <- s.close() }()
	}
	for range d.sockets {
		err = errors.Join(err, <-results)
	}
	for _, r := range d.receivers {
		err = errors.Join(err, unix.Close(r.epoll))
	}
	d.Interface.Close()
	return err
}

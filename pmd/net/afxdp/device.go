package afxdp

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

// needs is all that a port takes, since each setcap replaces the one before.
var needs = []netif.Capability{netif.NetRaw, netif.NetAdmin, netif.BPF, netif.IPCLock}

type device struct {
	*netif.Interface
	options  Options
	setup    ethdev.Setup
	shared   *commons
	log      zerolog.Logger
	memory   memory
	ringSize int
	program  *program
	sockets  []*socket
	// control is a packet socket that receives nothing. It holds promiscuous
	// mode, which the kernel therefore ends with the process.
	control     int
	promiscuous bool

	// Used while opening.
	mtu      int
	deadline time.Time // for what the kernel has yet to release
	whyCopy  error     // rules out zero-copy mode
}

func openDevice(rt *eal.Runtime, o Options, s ethdev.Setup) (ethdev.Backend, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	iface, err := netif.Open(o.Interface)
	if err != nil {
		return nil, err
	}
	d := &device{Interface: iface, options: o, setup: s, shared: eal.Shared[commons](rt), control: -1, log: s.Log.With().Str("iface", iface.Name).Logger()}
	if err := d.open(); err != nil {
		return nil, errors.Join(err, d.Stop(), d.Close())
	}
	return d, nil
}

func (d *device) open() (err error) {
	if d.memory, err = memoryOf(d.setup.Pool); err == nil {
		d.ringSize, err = ringSize(d.setup)
	}
	if err != nil {
		return fmt.Errorf("interface %q: %w", d.Name, err)
	}
	if d.control, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
		return d.Error("opening a socket", err, needs...)
	}
	d.mtu = cmp.Or(d.setup.MTU, d.Interface.Info().MTU)
	if err := cmp.Or(d.checkMTU(maxPieces), d.checkQueues()); err != nil {
		return err
	}
	if err := d.openSockets(); err != nil {
		return err
	}
	if err := d.checkMTU(d.pieces()); err != nil {
		return err
	}
	for _, s := range d.sockets[:d.setup.RxQueues] {
		if err := d.program.sockets.Put(uint32(s.queue), uint32(s.FD)); err != nil {
			return s.fail("storing its socket in the XSKMAP", err)
		}
		s.steered = true
	}
	d.announce()
	return nil
}

func (d *device) openSockets() error {
	d.deadline = time.Now().Add(releaseWait)
	steer := d.attach
	if d.options.ownProgram() {
		steer = d.useMap
	}
	// If the program's owner has our queue too, that is the thing to report.
	occupied := whileBusy(d.deadline, steer)
	if occupied != nil && !errors.Is(occupied, errOccupied) {
		return occupied
	}
	switch pool := d.setup.Pool; {
	case d.options.ForceCopy:
		d.whyCopy = errors.New("force_copy is set")
	case occupied != nil || !d.program.native:
		d.whyCopy = errors.New("the program runs in generic mode")
	case d.Kind == "veth":
		d.whyCopy = errors.New("a veth has no DMA")
	case pool.Headroom()+pool.DataRoom() > pool.Block().PageSize():
		d.whyCopy = errors.New("the pool's buffers cross pages")
	}
	for index := range d.setup.Queues {
		if err := d.openSocket(index); err != nil {
			return err
		}
	}
	return occupied
}

func (d *device) checkMTU(pieces int) error {
	if limit := d.memory.maxMTU(pieces); d.mtu > limit {
		return fmt.Errorf("interface %q: MTU %d is too large, as AF_XDP carries %d here: lower it, as in ip link set dev %q mtu 1500", d.Name, d.mtu, limit, d.Name)
	}
	return nil
}

func (d *device) checkQueues() error {
	rx, tx, err := xsk.Queues(d.control, d.Name)
	if err != nil || rx == 0 { // its driver does not say
		rx, tx = d.RxQueues, d.TxQueues
	}
	first := d.options.StartQueue
	if first+d.setup.RxQueues > rx || first+d.setup.TxQueues > tx {
		return fmt.Errorf("interface %q has %d receive and %d transmit queues, and the port needs those from queue %d to queue %d: add some with ethtool -L, or use fewer",
			d.Name, rx, tx, first, first+d.setup.Queues-1)
	}
	if d.setup.RxQueues < rx {
		d.log.Warn().Int("queues", rx).Int("first", first).Int("served", d.setup.RxQueues).
			Msg("the interface has receive queues that this port does not serve, and their packets go to Linux: use more queues, or reduce or steer them with ethtool -L, -X or -N")
	}
	return nil
}

func (d *device) announce() {
	mode := d.sockets[0].mode
	event := d.log.Info().Bool("native", d.program.native).Bool("multi_buffer", mode.MultiBuffer).Int("descriptors", d.ringSize)
	if mode.ZeroCopy {
		event.Msg("using zero-copy mode")
	} else {
		event.AnErr("cause", d.whyCopy).Msg("using copy mode")
	}
	if d.Kind != "veth" {
		return
	}
	d.log.Warn().Msg("Linux leaves TCP and UDP checksums unfinished on a veth, and AF_XDP cannot see which: " +
		"use gopmd fwd --fix-checksums, or run ethtool -K PEER tx off on the other end")
	if !d.program.native {
		d.log.Warn().Msg("in generic mode a veth's peer sends TCP segments over the MTU, which are dropped: run ethtool -K PEER tso off")
	}
}

// pieces returns how many descriptors a packet may take.
func (d *device) pieces() int {
	if d.sockets[0].mode.MultiBuffer {
		return maxPieces
	}
	return 1
}

func (d *device) Info() ethdev.Info {
	info := d.Interface.Info()
	info.MaxMTU = min(info.MaxMTU, d.memory.maxMTU(d.pieces()))
	info.MTU = min(info.MTU, info.MaxMTU)
	return info
}

func (d *device) Receiver(queue int) ethdev.Receiver { return d.sockets[queue].receiver }
func (d *device) Sender(queue int) ethdev.Sender     { return d.sockets[queue].sender }

func (d *device) SetPromiscuous(on bool) error {
	if on == d.promiscuous { // the kernel counts requests
		return nil
	}
	change := unix.PACKET_DROP_MEMBERSHIP
	if on {
		change = unix.PACKET_ADD_MEMBERSHIP
	}
	err := unix.SetsockoptPacketMreq(d.control, unix.SOL_PACKET, change, &unix.PacketMreq{Ifindex: int32(d.Index), Type: unix.PACKET_MR_PROMISC})
	if err == nil {
		d.promiscuous = on
	}
	return d.Error("changing promiscuous mode", err)
}

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	drops := map[ethdev.DropReason]uint64{}
	for _, s := range d.sockets {
		stats, _ := s.Statistics() // cannot fail on an open socket
		drops[ethdev.RxMissed] += stats.Rx_dropped + stats.Rx_ring_full
		drops[ethdev.RxError] += stats.Rx_invalid_descs
		drops[ethdev.TxError] += stats.Tx_invalid_descs
	}
	return drops
}

// Stop gives the traffic back to Linux.
func (d *device) Stop() error {
	var errs []error
	for _, s := range d.sockets {
		if s.steered {
			errs = append(errs, s.fail("taking its socket out of the XSKMAP", d.program.sockets.Delete(uint32(s.queue))))
		}
	}
	if d.program != nil {
		errs = append(errs, d.Error("detaching the XDP program", d.detach()))
	}
	if d.control >= 0 {
		errs = append(errs, d.SetPromiscuous(false), unix.Close(d.control))
	}
	return errors.Join(errs...)
}

func (d *device) Close() error {
	var errs []error
	for _, s := range d.sockets {
		errs = append(errs, s.close())
	}
	d.Interface.Close()
	return errors.Join(errs...)
}

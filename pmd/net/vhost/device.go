package vhost

import (
	"errors"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	ringFeatures = virtio.Version1 | virtio.AnyLayout | virtio.IndirectDesc | virtio.EventIndex | virtio.RingPacked | virtio.InOrder
	netFeatures  = virtio.NetMergeable | virtio.NetMultiQueue | virtio.NetChecksum | virtio.NetGuestChecksum
	// The front end implements these, but only if the back end agrees.
	frontEndFeatures = virtio.NetControlQueue | virtio.NetControlRx | virtio.NetGuestAnnounce | virtio.NetMTU

	// As in DPDK, Options.TSO decides only whether hostTSO is offered: what the
	// guest may send.
	hostTSO  = virtio.NetHostTSO4 | virtio.NetHostTSO6 | virtio.NetHostECN
	guestTSO = virtio.NetGuestTSO4 | virtio.NetGuestTSO6 | virtio.NetGuestECN
)

// device is a port's control side.
type device struct {
	kit.Settings
	kit.LinkState
	setup     ethdev.Setup
	server    *vhostuser.Server
	receivers []*receiver
	senders   []*sender
}

func newDevice(o Options, setup ethdev.Setup) (_ ethdev.Backend, err error) {
	features, offloads := ringFeatures|netFeatures|frontEndFeatures|guestTSO, mbuf.OffloadChecksum
	if o.TSO {
		features, offloads = features|hostTSO, offloads|mbuf.OffloadSegmentation
	}
	d := &device{Settings: kit.NewSettings(ethdev.Info{Offloads: offloads}), setup: setup}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.Close())
		}
	}()
	for i := range setup.RxQueues {
		bell, err := newBell()
		if err != nil {
			return nil, err
		}
		gates := make([]gate, (o.Queues-i+setup.RxQueues-1)/setup.RxQueues)
		d.receivers = append(d.receivers, &receiver{gates: gates, port: setup.Port, dataRoom: setup.Pool.DataRoom(), bell: bell})
	}
	for range setup.TxQueues {
		d.senders = append(d.senders, new(sender))
	}
	config := vhostuser.Config{Path: o.Socket, Client: o.Client, PeerUser: o.PeerUser, Features: features, Pairs: o.Queues, Discards: true}
	if d.server, err = vhostuser.Serve(config, &handler{device: d}); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *device) Receiver(i int) ethdev.Receiver { return d.receivers[i] }
func (d *device) Sender(i int) ethdev.Sender     { return d.senders[i] }

func (d *device) Stop() error { return d.server.Close() }

func (d *device) Close() error {
	for _, rx := range d.receivers {
		rx.bell.close()
	}
	return nil
}

// handler passes the server's rings to the device's queues.
type handler struct {
	device *device
	rings  [vhostuser.MaxRings]*ring
}

// queueOf returns the gate of the queue that serves a ring, if there is one,
// and its bell if it receives. The guest's sending rings are dealt out in turn.
func (h *handler) queueOf(index int) (*gate, *bell) {
	switch d, pair := h.device, index/2; {
	case index == virtio.NetTxRing(pair):
		rx := d.receivers[pair%len(d.receivers)]
		return &rx.gates[pair/len(d.receivers)], &rx.bell
	case index == virtio.NetRxRing(pair) && pair < len(d.senders):
		return &d.senders[pair].gate, nil
	}
	return nil, nil
}

func (h *handler) Start(config vhostuser.Ring) error {
	r, err := newRing(config)
	if err != nil {
		return err
	}
	gate, bell := h.queueOf(config.Index)
	if bell != nil {
		if err := bell.watch(r.kick); err != nil {
			return err
		}
		defer bell.changed.Signal()
	}
	h.rings[config.Index] = r
	if gate != nil {
		gate.open(r)
	}
	return nil
}

func (h *handler) Stop(index int) uint16 {
	r := h.rings[index]
	h.rings[index] = nil
	gate, bell := h.queueOf(index)
	if gate != nil {
		gate.shut()
	}
	if bell != nil {
		bell.forget(r.kick)
	}
	return r.next
}

func (h *handler) Link(down error) {
	d, link := h.device, ethdev.Link{Up: down == nil}
	if down != nil {
		link.Reason = down.Error()
	}
	d.Record(link, d.setup.Changed)
}

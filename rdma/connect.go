package rdma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
)

// Endpoint is what a peer must know to reach a queue pair.
type Endpoint struct {
	Addr netip.Addr
	QPN  uint32
	PSN  uint32 // the sequence number of the first packet that it sends
	QKey uint32 // for UD
	// A connection uses the lesser of the two ends' values. In a peer's endpoint,
	// 0 means an MTU of 1024, and one read or atomic in flight.
	MTU, Reads int
	// Memory is for the application, to offer a region to the peer.
	Memory Remote
	// MaskedAtomics says that its device has [Native] masked atomics. Those are in
	// no standard, so they are emulated unless both ends say so.
	MaskedAtomics bool
}

// Endpoint returns the queue pair's own endpoint.
func (qp *QP) Endpoint() Endpoint { return qp.local }

// Connect joins an RC queue pair to its peer, which may be on the same device. It
// may wait for the peer to answer ARP.
func (qp *QP) Connect(peer Endpoint) error {
	return qp.pd.device.control(&qp.resource, func() error {
		local := qp.local
		peer.Addr = peer.Addr.Unmap()
		if peer.MTU == 0 {
			peer.MTU = 1024
		}
		switch {
		case qp.state == broken:
			return ErrFailed
		case qp.state == ready:
			return errors.New("only an RC queue pair connects, and only once")
		case peer.QPN == 0 || peer.QPN > max24 || peer.PSN > max24:
			return fmt.Errorf("the peer's QPN is %#x and its PSN %#x: each has 24 bits, and no QPN is 0", peer.QPN, peer.PSN)
		case !slices.Contains([]int{256, 512, 1024, 2048, 4096}, peer.MTU):
			return fmt.Errorf("the peer's MTU is %d, and not a power of two from 256 to 4096", peer.MTU)
		}
		if err := reachable(local.Addr, peer.Addr); err != nil {
			return err
		}
		local.MTU, local.Reads = min(local.MTU, peer.MTU), min(local.Reads, max(peer.Reads, 1))
		peer.MTU, peer.Reads = local.MTU, local.Reads
		return qp.start(local, peer)
	})
}

// greeting is an endpoint on the wire, in big-endian order.
type greeting struct {
	Magic                [7]byte
	Transport            Transport
	Addr                 [16]byte
	QPN, PSN, QKey, RKey uint32
	MTU, Reads           uint16
	Memory               uint64
}

// The bits of the byte that ends the exchange, which is 0 after a failure.
const (
	isConnected uint8 = 1 << iota
	hasMaskedAtomics
)

var magic = [7]byte([]byte("gopmd/1"))

// ConnectOver trades endpoints with a peer that makes the same call at the other
// end of a stream, such as a TCP connection, and connects an RC queue pair. It
// returns once both ends are ready. The peer gets offer as Endpoint.Memory.
//
// The stream's deadline is its only limit, and nothing is authenticated. After an
// error, close the stream.
func (qp *QP) ConnectOver(stream io.ReadWriter, offer Remote) (Endpoint, error) {
	e := qp.local
	g, err := trade(stream, greeting{
		magic, qp.config.Transport, e.Addr.As16(), e.QPN, e.PSN, e.QKey, offer.Key, uint16(e.MTU), uint16(e.Reads), offer.Addr,
	})
	switch {
	case err != nil:
		return Endpoint{}, err
	case g.Magic != magic:
		return Endpoint{}, fmt.Errorf("the peer is not calling ConnectOver: it began with %q", g.Magic[:])
	case g.Transport != qp.config.Transport:
		return Endpoint{}, errors.New("one end is RC and the other UD: give both the same transport")
	}
	peer := Endpoint{netip.AddrFrom16(g.Addr).Unmap(), g.QPN, g.PSN, g.QKey, int(g.MTU), int(g.Reads), Remote{g.Memory, g.RKey}, false}
	if g.Transport == RC {
		err = qp.Connect(peer)
	}
	outcome := isConnected
	if err != nil {
		outcome = 0
	} else if e.MaskedAtomics {
		outcome |= hasMaskedAtomics
	}
	outcome, lost := trade(stream, outcome)
	if err = errors.Join(err, lost); err != nil {
		return Endpoint{}, err
	} else if outcome&isConnected == 0 {
		return Endpoint{}, errors.New("the peer could not connect its queue pair; its own error says why")
	}
	peer.MaskedAtomics = outcome&hasMaskedAtomics != 0
	qp.sends.cq.mu.Lock()
	defer qp.sends.cq.mu.Unlock()
	qp.masked.native = e.MaskedAtomics && peer.MaskedAtomics
	return peer, nil
}

// trade writes while it reads, as a stream need not have a buffer.
func trade[T any](stream io.ReadWriter, ours T) (theirs T, err error) {
	written := make(chan error, 1)
	go func() { written <- binary.Write(stream, binary.BigEndian, ours) }()
	if err = binary.Read(stream, binary.BigEndian, &theirs); err == nil {
		err = <-written
	}
	if err != nil {
		return theirs, fmt.Errorf("trade endpoints with the peer: %w", err)
	}
	return theirs, nil
}

// Package esp ends IPsec tunnels on a host of package ip/host: ESP in tunnel mode (RFC 4303) with
// AES-GCM (RFC 4106) on a crypto device, over and carrying IPv4 and IPv6. Its packet path is used like
// that of package ip/tunnel, and allocates nothing.
package esp

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	protocolESP packet.Protocol = 50

	saltLen    = 4
	ivAt       = 8 // behind the SPI and the sequence number
	headerLen  = 16
	trailerLen = 2 // the padding's length and the next header
	tagLen     = 16
	alignment  = 4
)

// SA is a security association: one direction of a tunnel.
type SA struct {
	SPI uint32 // at least 256
	// Key is 16, 24 or 32 bytes for AES and then 4 of salt, as Linux takes it. It must serve no
	// other SA. It is not kept, so the caller may clear it.
	Key cryptodev.Key
}

// Config describes a tunnel to one peer.
type Config struct {
	// Local and Remote are the outer addresses. Local defaults to the host's source for Remote.
	Local, Remote netip.Addr
	// Near and Far are the networks behind this end and behind the peer. A packet crosses only
	// between the two. An empty list stands for every address.
	Near, Far []netip.Prefix
	Out, In   SA
	// ESN makes sequence numbers 64 bits long; the peer must agree. Without it, a key lasts for 2^32 packets.
	ESN bool
	// StateFile is where the tunnel keeps its counters, so that after a restart it repeats no nonce
	// or sequence number and accepts no old packet. It is made if it is missing, and holds no key.
	StateFile string
	// FreshKeys promises that the keys come from a key exchange and serve this once, so that no StateFile is needed.
	FreshKeys bool
}

// Endpoint is a host's ESP tunnels. Any of the host's workers may use it and them at once.
type Endpoint struct {
	set    *encap.Set
	device *cryptodev.Device

	replayed, forged, exhausted, unsaved, failed, dummy *eal.Counter

	tunnels []*Tunnel
	bySPI   map[uint32]*Tunnel
	workers []worker
}

// Tunnel leads to one peer.
type Tunnel struct {
	endpoint *Endpoint
	index    int
	path     encap.Path
	esn      bool
	out, in  association
	counters counters
}

type association struct {
	spi     uint32
	salt    *[saltLen]byte // behind a pointer, so that printing a tunnel does not show it
	session *cryptodev.Session
}

// New returns an endpoint with these tunnels. It uses the device's queue pairs that have the
// workers' indexes. Call it before the host runs, and close it when the workers have ended.
func New(rt *eal.Runtime, h *host.Host, device *cryptodev.Device, tunnels ...Config) (*Endpoint, error) {
	if device.QueueCount() < h.Workers() {
		return nil, fmt.Errorf("%s has %d queue pairs: open it with one for each of the %d workers", device.Name(), device.QueueCount(), h.Workers())
	}
	e := &Endpoint{
		set: encap.NewSet(rt, h), device: device,
		replayed: rt.DropReason("esp_replayed"), forged: rt.DropReason("esp_auth_failed"), exhausted: rt.DropReason("esp_key_exhausted"),
		unsaved: rt.DropReason("esp_state_unsaved"), failed: rt.DropReason("esp_device_error"), dummy: rt.DropReason("esp_dummy"),
		bySPI: map[uint32]*Tunnel{}, workers: make([]worker, h.Workers()),
	}
	keys := map[[sha256.Size]byte]bool{}
	for i, c := range tunnels {
		err := cmp.Or(c.Out.check("outbound", keys), c.In.check("inbound", keys))
		if err == nil {
			err = e.add(rt, c)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("tunnel %d: %w", i, err), e.Close())
		}
	}
	return e, nil
}

func (sa SA) check(direction string, used map[[sha256.Size]byte]bool) error {
	const leastSPI = 256
	digest := sha256.Sum256(sa.Key)
	switch n := len(sa.Key) - saltLen; {
	case sa.SPI < leastSPI:
		return fmt.Errorf("the %s SPI is %d: choose one of at least %d", direction, sa.SPI, leastSPI)
	case n != 16 && n != 24 && n != 32:
		return fmt.Errorf("the %s key has %d bytes: give 20, 28 or 36, of which the last 4 are the salt", direction, len(sa.Key))
	case used[digest]:
		return fmt.Errorf("the %s key is used twice, which would repeat nonces: give each direction of each tunnel its own", direction)
	}
	used[digest] = true
	return nil
}

func (e *Endpoint) add(rt *eal.Runtime, c Config) error {
	if c.StateFile == "" && !c.FreshKeys {
		return errors.New("static keys need a StateFile, or a restart would repeat sequence numbers: name one, or set FreshKeys if a key exchange made them")
	}
	if twin := e.bySPI[c.In.SPI]; twin != nil {
		return fmt.Errorf("tunnel %d has the inbound SPI %#x too: choose another", twin.index, c.In.SPI)
	}
	t := &Tunnel{endpoint: e, index: len(e.tunnels), esn: c.ESN}
	t.path = encap.Path{Local: c.Local, Remote: c.Remote, Near: c.Near, Far: c.Far, Reply: func(w *host.Worker, b mbuf.Buf) { t.Send(w, []mbuf.Buf{b}) }}
	e.tunnels, e.bySPI[c.In.SPI] = append(e.tunnels, t), t
	if err := cmp.Or(e.set.Add(&t.path), t.out.open(e.device, c.Out, false), t.in.open(e.device, c.In, true)); err != nil {
		return err
	}
	return t.counters.open(c, rt.Logger("esp"))
}

func (a *association) open(device *cryptodev.Device, sa SA, decrypt bool) (err error) {
	n := len(sa.Key) - saltLen
	salt := [saltLen]byte(sa.Key[n:])
	a.spi, a.salt = sa.SPI, &salt
	a.session, err = device.NewSession(cryptodev.SessionConfig{Algorithm: cryptodev.AESGCM, Decrypt: decrypt, Key: sa.Key[:n]})
	return err
}

func (a *association) close() error {
	if a.session == nil {
		return nil
	}
	return a.session.Close()
}

// Close saves the counters and wipes the keys.
func (e *Endpoint) Close() (err error) {
	for _, t := range e.tunnels {
		err = errors.Join(err, t.counters.close(), t.out.close(), t.in.close())
	}
	return err
}

// Tunnel returns a tunnel by its place among the arguments of [New].
func (e *Endpoint) Tunnel(index int) *Tunnel { return e.tunnels[index] }

// Index returns the tunnel's place among the arguments of [New].
func (t *Tunnel) Index() int { return t.index }

package mlx5rdma

import (
	"errors"
	"io"
	"net/netip"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma"
)

const (
	// maxSegments bounds a request. A read may not be longer than this.
	maxSegments = 32
	// headerSegments are those before the data of a read or a write.
	headerSegments = 2
	// maxBlocks is the largest ring that 16-bit counters allow.
	maxBlocks = 1 << 15
	// packetOverhead is the most that IPv6, UDP and the transport add to a payload.
	packetOverhead = 40 + 8 + 12 + 16 + 4 + 4
)

type device struct {
	*host
	options Options
	limits  rdma.Capabilities
}

func newDevice(rt *eal.Runtime, o Options, addr netip.Addr) (*device, error) {
	h, err := joinHost(rt, o, addr)
	if err != nil {
		return nil, err
	}
	return &device{h, o, limitsOf(h.hca.Caps())}, nil
}

func limitsOf(caps *mlx5.Capabilities) rdma.Capabilities {
	general := caps.Page(prm.CapTypeGeneral)
	segments := min(maxSegments, int(prm.CapMaxWQESizeSQ.Get(general))/prm.SegmentSize) - headerSegments
	limits := rdma.Capabilities{
		MaxDepth:   int(min(maxBlocks, caps.General.MaxQPEntries)) / mlx5.Blocks(atomicSegments),
		MaxCQDepth: int(min(1<<22, caps.General.MaxCQEntries)),
		MaxSGEs:    min(segments, int(prm.CapMaxWQESizeRQ.Get(general))/prm.SegmentSize),
		MaxInline:  segments*prm.SegmentSize - inlineHeader,
		MaxReads:   1 << min(prm.CapLogMaxRaReqQP.Get(general), prm.CapLogMaxRaResQP.Get(general), prm.QpcLogSraMax.Max()),
	}
	// As in Linux, there are no atomics unless they are in the host's byte order.
	const eightBytes = 1 << 3
	if a := caps.Atomic; a != nil && a.HostEndian && a.CompareSwap && a.FetchAdd && a.Sizes&eightBytes != 0 {
		if limits.Atomics = rdma.Native; a.MaskedCompareSwap && a.MaskedFetchAdd {
			limits.MaskedAtomics = rdma.Native
		}
	}
	return limits
}

func (d *device) Capabilities() rdma.Capabilities {
	limits := d.limits
	if d.options.EmulateMasked {
		limits.MaskedAtomics = rdma.Unsupported
	}
	return limits
}

func (d *device) Port() (rdma.Port, error) {
	link, linkErr := d.hca.Port().Link()
	room, _, err := d.hca.Port().MTU()
	mtu := 4096
	for mtu > 256 && mtu+packetOverhead > room {
		mtu /= 2
	}
	return rdma.Port{Up: link.Up, MTU: mtu, Addr: d.source.IP}, errors.Join(linkErr, err)
}

// domain is a protection domain.
type domain struct {
	device *device
	hca    *mlx5.Device // which makes things in it
	io.Closer
}

func (d *device) NewPD() (rdma.PDBackend, error) {
	hca, pd, err := d.hca.NewDomain()
	if err != nil {
		return nil, err
	}
	return &domain{d, hca, pd}, nil
}

func (d *domain) Register(memory []byte, config rdma.MRConfig) (lkey, rkey uint32, mr io.Closer, err error) {
	use := mlx5.Strict
	if config.Access&rdma.RelaxedOrdering != 0 {
		use = mlx5.AfterCompletion
	}
	key, err := d.hca.Register(memory, mlx5.Access(config.Access&rdma.FullAccess), use) // both have verbs' values
	if err != nil {
		return 0, 0, nil, err
	}
	return key.Value, key.Value, key, nil
}

func (*domain) NewAH(rdma.AHConfig) (io.Closer, error) { return nil, errors.ErrUnsupported }

package mlx5crypto

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const maxLength = 16 << 20

type device struct {
	hca      *mlx5.Device
	log      zerolog.Logger
	keyTag   uint64
	xts, gcm *cryptodev.Capability // nil if not offered
	engines  []*engine
	deks     map[fingerprint]*dek
	parts    mlx5.Closers
}

func newDevice(rt *eal.Runtime, o Options, s cryptodev.Setup) (_ *device, err error) {
	if o.MaxSegments = cmp.Or(o.MaxSegments, defaultSegments); o.MaxSegments < 1 || o.MaxSegments > maxSegments {
		return nil, fmt.Errorf("%d segments: choose 1 to %d", o.MaxSegments, maxSegments)
	}
	d := &device{log: s.Log, keyTag: o.KeyTag, deks: map[fingerprint]*dek{}}
	defer d.parts.CloseIfFailed(&err)
	if d.hca, err = mlx5.Open(rt, s.Name, mlx5.ClassCrypto); err != nil {
		return nil, err
	}
	d.parts.Push(d.hca)
	if err := d.chooseAlgorithms(o); err != nil {
		return nil, err
	}
	if d.xts != nil && d.hca.Caps().Crypto.WrappedKeys {
		if err := d.login(o); err != nil {
			return nil, err
		}
	}
	for i := range s.Queues {
		e, err := d.newEngine(s.Depth)
		if err != nil {
			return nil, fmt.Errorf("queue %d: %w", i, err)
		}
		d.engines = append(d.engines, e)
	}
	return d, nil
}

func (d *device) chooseAlgorithms(o Options) error {
	caps := d.hca.Caps()
	if caps.Crypto != nil && prm.CapGeneralObjTypes.Get(caps.Page(prm.CapTypeGeneral))>>prm.ObjectDEK&1 != 0 {
		if o.Only == 0 || o.Only == cryptodev.AESXTS {
			d.xts = xtsCapability(caps, o.MaxSegments)
		}
		if o.Only == 0 || o.Only == cryptodev.AESGCM {
			d.gcm = gcmCapability(caps, o.MaxSegments)
		}
	}
	if d.xts != nil || d.gcm != nil {
		return nil
	}
	engine := "crypto"
	if o.Only != 0 {
		engine = o.Only.String()
	}
	return fmt.Errorf("%w: the adapter has no %s engine; use a crypto-enabled one, or crypto_soft", errors.ErrUnsupported, engine)
}

// umrEntries returns how many entries fit a UMR that has a BSF of so many bytes.
func umrEntries(caps *mlx5.Capabilities, bsfBytes int) int {
	segments := min(prm.MaxSegments, int(prm.CapMaxWQESizeSQ.Get(caps.Page(prm.CapTypeGeneral)))/prm.SegmentSize)
	return min(segments-mlx5.UMRSegments(0, bsfBytes), int(min(caps.General.MaxKeyEntries, prm.MaxSegments))) &^ 3
}

// offered returns the sizes for which yes is true.
func offered(yes map[int]bool) (sizes []int) {
	for size, ok := range yes {
		if ok {
			sizes = append(sizes, size)
		}
	}
	slices.Sort(sizes)
	return sizes
}

func (d *device) Capabilities() (all cryptodev.Capabilities) {
	for _, c := range []*cryptodev.Capability{d.xts, d.gcm} {
		if c != nil {
			all.Algorithms = append(all.Algorithms, *c)
		}
	}
	return all
}

func (d *device) Queue(index int) cryptodev.QueueBackend { return d.engines[index] }

func (d *device) Stop() (err error) {
	for _, e := range d.engines {
		for _, l := range e.lanes {
			err = errors.Join(err, l.Stop())
		}
	}
	return err
}

func (d *device) Close() error { return d.parts.Close() }

// engine is a queue pair of the API: a lane for each algorithm.
type engine struct {
	xts, gcm *lane
	lanes    []*lane
}

// newEngine leaves what it makes in d.parts, even if it fails.
func (d *device) newEngine(depth int) (*engine, error) {
	uar, err := d.hca.NewUAR()
	if err != nil {
		return nil, err
	}
	d.parts.Push(uar)
	e := &engine{}
	if d.xts != nil {
		if e.xts, err = d.newXTSLane(uar, depth); err != nil {
			return nil, err
		}
		e.lanes = append(e.lanes, e.xts)
	}
	if d.gcm != nil {
		if e.gcm, err = d.newGCMLane(uar, depth); err != nil {
			return nil, err
		}
		e.lanes = append(e.lanes, e.gcm)
	}
	return e, nil
}

func (e *engine) Submit(ops []*cryptodev.Op) {
	for _, op := range ops {
		switch {
		case op.Status != cryptodev.Pending:
		case sessionOf(op).gcm:
			e.gcm.add(op)
		default:
			e.xts.add(op)
		}
	}
	for _, l := range e.lanes {
		l.fill()
	}
}

func (e *engine) Poll() {
	for _, l := range e.lanes {
		l.poll()
	}
}

func (e *engine) Abort() {
	for _, l := range e.lanes {
		l.abort()
	}
}

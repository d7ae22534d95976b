package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// IDs returns the PCI ids of ConnectX-4 to -10 and of BlueField, with their
// virtual functions.
func IDs() (ids []pci.ID) {
	for _, device := range []uint16{
		0x1013, 0x1014, 0x1015, 0x1016, 0x1017, 0x1018, 0x1019, 0x101a, 0x101b, 0x101c, 0x101d, 0x101e,
		0x101f, 0x1021, 0x1023, 0x1025, 0x1027, 0x2101, 0xa2d2, 0xa2d3, 0xa2d6, 0xa2dc, 0xa2df,
	} {
		ids = append(ids, pci.ID{Vendor: 0x15b3, Device: device})
	}
	return ids
}

// Class is what a function is opened for, as a device's class key spells it.
type Class string

// The classes. ClassNone only looks.
const (
	ClassNone   Class = ""
	ClassEth    Class = "eth"
	ClassCrypto Class = "crypto"
	ClassRegex  Class = "regex"
	ClassVDPA   Class = "vdpa"
	ClassRDMA   Class = "rdma"
	// ClassARP is the RDMA driver's hold on the port's ARP frames.
	ClassARP Class = "arp"
)

// rivals are the classes that cannot share a function.
var rivals = map[[2]Class]string{
	{ClassEth, ClassVDPA}:  "one function cannot serve both eth and vdpa: give each a function of its own",
	{ClassEth, ClassARP}:   "rdma would take the ARP frames of eth: open rdma with arp=0 and next_hop",
	{ClassVDPA, ClassRDMA}: "vdpa needs RoCE off, and rdma needs it on: give each a function of its own",
}

// Tuning replaces defaults, for tests. A zero field keeps its default.
type Tuning struct {
	// CPU stands for the machine's processor.
	CPU *cpu.Info
	// PageSize stands for the machine's over VFIO, and is a multiple of it.
	PageSize int
	// CommandTimeout bounds a command, and HealthPeriod separates health checks,
	// where the kernel does not do those.
	CommandTimeout, HealthPeriod time.Duration
}

// Tune applies to the functions that rt opens from now on.
func Tune(rt *eal.Runtime, tuning Tuning) {
	all := eal.Shared[functions](rt)
	all.mu.Lock()
	defer all.mu.Unlock()
	all.tuning = tuning
}

// functions are those that a runtime has open.
type functions struct {
	mu     sync.Mutex
	open   map[pci.Name]*function
	tuning Tuning
}

// function is an open function or sub-function, which its classes share. Each
// representor opens its function anew.
type function struct {
	// These are set before the back end opens.
	rt     *eal.Runtime
	name   pci.Name
	info   pci.Device // for a sub-function, its parent
	log    zerolog.Logger
	tuning Tuning

	backend backend
	caps    Capabilities
	pd      Resource
	users   []Class // guarded by functions.mu
	variant atomic.Uint32
	pools   poolKeys

	mu       sync.Mutex
	stranded []*hugepage.Block // which the adapter may use until it is closed
}

// Device is one class's hold on a function.
type Device struct {
	*function
	pd     Resource // the function's, unless it is from NewDomain
	class  Class
	closed atomic.Bool
}

// Open opens a function, named as for [pci.ParseName], or joins the classes that have it
// open. The kernel driver that holds it decides how it is reached.
func Open(rt *eal.Runtime, address string, class Class) (*Device, error) {
	return openAs(rt, address, class, nil)
}

// OpenEthernet is Open for ClassEth that can find representors too. list is a parameter
// for the same reason as that of ControlNetdev.
func OpenEthernet(rt *eal.Runtime, address string, list PortLister) (*Device, error) {
	return openAs(rt, address, ClassEth, list)
}

func openAs(rt *eal.Runtime, address string, class Class, list PortLister) (*Device, error) {
	d, err := join(rt, address, class)
	if err != nil {
		return nil, err
	}
	switch b, kernel := d.backend.(*devx); {
	case d.name.Representor != "" && !kernel:
		err = errors.New("representors need the kernel's driver: bind the function to mlx5_core")
	case d.name.Representor != "" && class != ClassEth && class != ClassNone:
		err = fmt.Errorf("a representor is only an Ethernet port: for %s, open %v", class, d.name.Address)
	case kernel && class == ClassEth:
		err = b.findEthernet(list)
	case kernel && class == ClassVDPA:
		err = b.refuseSwitchdev("vDPA")
	}
	if err != nil {
		return nil, errors.Join(d.named(err), d.Close())
	}
	return d, nil
}

func join(rt *eal.Runtime, address string, class Class) (*Device, error) {
	name, err := pci.ParseName(address)
	if err != nil {
		return nil, err
	}
	info, err := rt.LookupPCI(address)
	if err != nil {
		return nil, err
	}
	all := eal.Shared[functions](rt)
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.open[name]
	if f == nil {
		f = &function{rt: rt, name: name, info: info, tuning: all.tuning}
		f.log = rt.Logger("pmd.common.mlx5").With().Stringer("device", name).Logger()
		if err := f.open(); err != nil {
			return nil, err
		}
		if all.open == nil {
			all.open = map[pci.Name]*function{}
		}
		all.open[name] = f
	}
	for _, other := range f.users {
		if reason := cmp.Or(rivals[[2]Class{class, other}], rivals[[2]Class{other, class}]); reason != "" {
			return nil, fmt.Errorf("%v: %s", name, reason)
		}
	}
	f.users = append(f.users, class)
	return &Device{function: f, pd: f.pd, class: class}, nil
}

func (f *function) open() (err error) {
	if !slices.Contains(IDs(), f.info.ID) {
		return fmt.Errorf("%v: PCI id %v is not a ConnectX or BlueField adapter's", f.name, f.info.ID)
	}
	open := backends[f.info.Driver]
	if open == nil {
		return fmt.Errorf("%v: it is bound to %s; bind it to mlx5_core or vfio-pci", f.name, cmp.Or(f.info.Driver, "no driver"))
	}
	if f.tuning.CPU == nil {
		f.tuning.CPU = new(cpu.Detect())
	}
	f.tuning.PageSize = cmp.Or(f.tuning.PageSize, os.Getpagesize())
	if f.backend, err = open(f); err != nil {
		return err
	}
	if f.caps, err = queryCapabilities(f.backend.exec); err == nil {
		err = f.caps.Ordering.check()
	}
	if err == nil {
		f.pd, err = f.backend.allocPD()
	}
	if err != nil {
		return errors.Join(f.named(err), f.backend.close())
	}
	f.log.Info().Str("driver", f.info.Driver).Str("firmware", f.backend.firmwareVersion()).Msg("opened")
	return nil
}

// named puts the function's name before an error.
func (f *function) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", f.name, err)
}

// devlinkName is what the devlink command calls the function.
func (f *function) devlinkName() string {
	if f.name.Subfunction != "" {
		return "auxiliary/" + f.name.Subfunction
	}
	return "pci/" + f.info.Address.String()
}

// Close ends this class's hold, and with the last one closes the function. A
// second call does nothing.
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	all := eal.Shared[functions](d.rt)
	all.mu.Lock()
	defer all.mu.Unlock()
	i := slices.Index(d.users, d.class)
	if d.users = slices.Delete(d.users, i, i+1); len(d.users) > 0 {
		return nil
	}
	delete(all.open, d.name)
	errs := []error{d.pools.close(), d.pd.Close(), d.backend.close()}
	for _, block := range d.stranded {
		errs = append(errs, block.Free())
	}
	return d.named(errors.Join(errs...))
}

// PCI returns what sysfs said of the function when it was opened.
func (d *Device) PCI() pci.Device { return d.info }

// Firmware returns the firmware's version.
func (d *Device) Firmware() string { return d.backend.firmwareVersion() }

// Caps returns the capabilities, which were read at open and must not be changed.
func (d *Device) Caps() *Capabilities { return &d.caps }

// PD returns the number of the protection domain, which holds every key and queue.
func (d *Device) PD() uint32 { return d.pd.Number() }

// NewDomain makes another protection domain, and a view of the function whose keys
// and queues are in it. Close pd after those; the view itself holds nothing.
func (d *Device) NewDomain() (view *Device, pd io.Closer, err error) {
	view = &Device{function: d.function}
	view.closed.Store(true)
	view.pd, err = d.backend.allocPD()
	return view, view.pd, err
}

// Port returns the control of the Ethernet port.
func (d *Device) Port() Port { return d.backend.port() }

// Err is nil until the adapter stops working, and then wraps ErrFailed. It is
// cheap. Closing things still succeeds after that.
func (d *Device) Err() error { return d.backend.failure() }

// Exec runs a command that involves no object. The kernel admits few of those.
func (d *Device) Exec(in, out []byte) error {
	if err := refuseKey(in); err != nil {
		return err
	}
	return d.backend.exec(in, out)
}

// Create runs a command that makes an object. out may be nil. Memory keys have
// methods of their own, which call [SetOrdering].
func (d *Device) Create(in, out []byte) (Object, error) {
	if err := refuseKey(in); err != nil {
		return nil, err
	}
	if out == nil {
		out = prm.Out.New()
	}
	return d.backend.create(in, out)
}

// NewTransportDomain makes what a TIS and a TIR belong to.
func (d *Device) NewTransportDomain() (Object, error) {
	return d.Create(prm.In.Command(prm.OpAllocTransportDomain, 0), nil)
}

// alloc returns memory on the function's NUMA node if that has any.
func (f *function) alloc(size, align int) (*hugepage.Block, error) {
	if f.info.Node >= 0 {
		if block, err := f.rt.Memory().Alloc(size, hugepage.Options{Align: align, Nodes: []int{f.info.Node}}); err == nil {
			return block, nil
		}
	}
	return f.rt.Memory().Alloc(size, hugepage.Options{Align: align})
}

// Closers is a stack of things to close, for a constructor that may fail half way.
type Closers []io.Closer

// Push adds c to the stack.
func (s *Closers) Push(c io.Closer) { *s = append(*s, c) }

// Close closes everything, latest first, and empties the stack.
func (s *Closers) Close() error {
	var errs []error
	for _, c := range slices.Backward(*s) {
		errs = append(errs, c.Close())
	}
	*s = nil
	return errors.Join(errs...)
}

// CloseIfFailed is for deferring: it closes everything if *err is set.
func (s *Closers) CloseIfFailed(err *error) {
	if *err != nil {
		*err = errors.Join(*err, s.Close())
	}
}

// CloserFunc makes a function an io.Closer.
type CloserFunc func() error

// Close calls f.
func (f CloserFunc) Close() error { return f() }

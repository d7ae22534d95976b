package sim

import "github.com/gopmd/gopmd/eal/pci"

// Model is the behaviour of a PCI function.
//
// Its methods are called one at a time, so it needs no lock, and must not
// block. It may also be a [Poller], and an io.Closer that ends with its host.
type Model interface {
	// Describe returns the function's fixed properties.
	Describe() Description
	// Connect comes before the methods below, and gives the model its bus.
	Connect(Bus)
	// ReadRegister fills p with the register at an offset in a BAR. p has 1, 2, 4
	// or 8 bytes, zeroed, in the order that they have on the bus.
	ReadRegister(bar, offset int, p []byte)
	// WriteRegister takes a write, which the driver is waiting for.
	WriteRegister(bar, offset int, p []byte)
	// Reset returns to the state at power-on. It is also called whenever a driver
	// opens the device, and under VFIO when it closes it, unless it has NoReset.
	Reset()
}

// Poller is a Model that watches doorbells or has other work of its own.
type Poller interface {
	// Poll does a bounded amount of work and reports whether there was any. It is
	// called over and over while bus mastering is on, less often when idle.
	Poll() (worked bool)
}

// Bus is a model's way to memory and to the CPU. A [Host] supplies one, and so
// can anything else that serves a model, such as a link to an emulator.
//
// But for Do, a model may use it only during a call to one of its own methods.
type Bus interface {
	// Read and Write are DMA, in program order. They fail, and record a fault, if
	// bus mastering is off or the IOMMU refuses.
	Read(iova uint64, p []byte) error
	Write(iova uint64, p []byte) error
	// Window returns n bytes of DMA memory itself, without copying or locking.
	// They stay mapped until the model's method returns, and must not be kept.
	// It returns nil if access is refused, the bytes are not contiguous here, or
	// this bus has no windows: then use Read or Write, which give the verdict.
	Window(iova uint64, n int, access Access) []byte
	// Doorbells returns the memory that stands for a BAR when a driver maps it.
	// A store lands there unannounced and replaces the one before, so Poll must
	// look, with the barrier package's loads. The slice lasts as long as the model.
	Doorbells(bar int) []byte
	// Interrupt raises an MSI-X or MSI vector. It is lost if that is not enabled.
	Interrupt(vector int)
	// Do calls f as if it were one of the model's methods. It is for other
	// goroutines, and deadlocks if a method calls it.
	Do(f func())
}

// Access is what a device does to memory.
type Access uint32

// The kinds of access, which may be combined.
const (
	Read Access = 1 << iota
	Write
)

// Description is what a function's configuration space says.
type Description struct {
	ID, Subsystem pci.ID
	Class         uint32 // class, subclass and interface: 0x020000 is Ethernet
	Revision      uint8
	BARs          [6]BAR
	// Capabilities are read-only, and come before those of MSI and MSI-X.
	Capabilities []Capability
	// MSIVectors is 0, or a power of two up to 32.
	MSIVectors int
	MSIX       MSIX
	// NoReset describes a function that cannot be reset alone.
	NoReset bool
}

// BAR is a window of memory-mapped registers.
type BAR struct {
	// Size is a power of two from 16 up, or 0 for an unused BAR.
	Size int
	// Wide makes it a 64-bit BAR, which also takes the next one's place.
	Wide bool
	// Prefetchable lets a driver map it for write-combining.
	Prefetchable bool
	// Sparse, unless nil, lists the only parts that a driver may map.
	Sparse []Area
}

// Area is a part of a BAR, in whole pages.
type Area struct{ Offset, Size int }

// Capability is an entry of the capability list.
type Capability struct {
	ID pci.CapabilityID // not an extended one
	// Body follows the two bytes of ID and link.
	Body []byte
}

// MSIX places the MSI-X structures. VFIO keeps a driver's accesses from the table.
type MSIX struct {
	Vectors        int // 0 for no MSI-X, and at most 2048
	BAR            int
	Table, Pending int // offsets in the BAR, multiples of 8
}

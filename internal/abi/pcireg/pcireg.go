// Package pcireg has the layout of a PCI function's configuration header, as in
// linux/pci_regs.h.
package pcireg

// Offsets and sizes.
const (
	Vendor          = 0x00
	Command         = 0x04
	Status          = 0x06
	Revision        = 0x08 // the class is in the three bytes above
	BAR0            = 0x10
	SubsystemVendor = 0x2c
	Capabilities    = 0x34
	InterruptLine   = 0x3c

	HeaderSize = 0x40
	ConfigSize = 0x100 // without PCI Express's extension
	BARs       = 6

	ExtendedConfigSize = 0x1000
)

// Bits.
const (
	CommandMemory      = 0x0002
	CommandMaster      = 0x0004
	CommandINTxDisable = 0x0400
	StatusCapabilities = 0x0010
	BAR64              = 0x4
	BARPrefetchable    = 0x8
)

// Flags of a line of the file "resource" in sysfs, as in linux/ioport.h.
const (
	ResourceIO     = 0x100
	ResourceMemory = 0x200
)

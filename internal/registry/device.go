package registry

import (
	"fmt"
	"io"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/devlist"
	"github.com/gopmd/gopmd/internal/usage"
)

// Attachment is a runtime's record of an open device.
type Attachment = devlist.Entry

// Attach has the runtime close a device, and claims its name unless that is empty.
// The error for a closed runtime is eal.ErrClosed.
func Attach(rt *eal.Runtime, name string, device io.Closer) (*Attachment, error) {
	return eal.Shared[devlist.List](rt).Attach(name, device)
}

// Named starts an error with a device's name, unless a lower layer has done so.
// Those spell a PCI address in full. Control characters are spelled out. Nil stays nil.
func Named(name string, err error) error {
	name, err = usage.Printable(name), usage.Escape(err)
	if err == nil || strings.HasPrefix(err.Error(), name+": ") {
		return err
	}
	if address, bad := pci.ParseAddress(name); bad == nil && strings.HasPrefix(err.Error(), address.String()+": ") {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

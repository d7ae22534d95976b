package registry

import (
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
)

// Named starts an error with a device's name, unless a lower layer has done so.
// Those spell a PCI address in full. Control characters are spelled out. Nil stays nil.
func Named(name string, err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	address, bad := pci.ParseName(name)
	if !strings.HasPrefix(text, name+": ") && (bad != nil || !strings.HasPrefix(text, address.String()+": ")) {
		text = name + ": " + text
	}
	return named{eal.Printable(text), err}
}

type named struct {
	text  string
	cause error
}

func (n named) Error() string { return n.text }
func (n named) Unwrap() error { return n.cause }

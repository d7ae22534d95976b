package main

import "github.com/gopmd/gopmd/internal/testing/guest"

func init() {
	register(nic{
		name: "igb", title: "net_e1000_igb on QEMU's 82576", order: 59, wanted: "0.8x", qemu: "igb",
		guest: guest.Config{Modules: []string{"uio_pci_generic"}, NewQEMU: true}, setUp: bindRally,
	}.suite())
}

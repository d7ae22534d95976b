package main

import "github.com/gopmd/gopmd/internal/testing/guest"

func init() {
	register(nic{
		name: "vmxnet3", title: "net_vmxnet3 on QEMU's device", order: 59, wanted: "0.8x", qemu: "vmxnet3",
		guest: guest.Config{Modules: []string{"uio_pci_generic"}}, setUp: bindRally,
	}.suite())
}

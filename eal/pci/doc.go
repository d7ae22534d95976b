// Package pci describes PCI devices from sysfs, reads their configuration space,
// and binds them to kernel drivers. Package vfio opens them.
//
// [Scan] and [Lookup] need no privilege, and [Bind] and [Unbind] need root. Each
// takes the kernel to ask: host.Linux{}, or a runtime's Config().Host, which may be
// a mock. An application that only opens devices needs none of this.
//
// [ID], [Config] and [Capability] are for drivers. A driver lists the IDs that it
// drives when it registers, and gets a Config from its vfio.Device.
package pci

// Package eal is the runtime of a dataplane program: its memory, its pinned
// workers, its log, and the devices it has open. The name is DPDK's, for its
// environment abstraction layer, and so are the command-line options.
//
// Most programs start with [Main], which reads those options and hands over a
// [Runtime]. Others fill in a [Config], or get one from [ParseArgs], and pass it to
// [Init]. The program then opens ports with package ethdev, and calls [Runtime.Run]
// with the loop that each [Worker] runs. Runtimes share nothing, so a process may
// have several, together or in turn.
//
// [DeviceArgs], [Shared] and [Runtime.LookupPCI] are for drivers, as are packages
// eal/host, eal/pci and eal/vfio.
package eal

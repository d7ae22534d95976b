// Package mlx5 is the shared core of the ConnectX and BlueField drivers: an open
// PCI function with its capabilities, memory keys (mkeys) and queues. It reaches
// the adapter through VFIO, or through the kernel's mlx5_ib.
//
// # For programs
//
// [Drives] says whether a PCI id is an mlx5 adapter, and [Query] describes one as
// an [Adapter] with its [Capabilities]. These, the structs inside Capabilities
// and their JSON keep working from one release to the next.
//
// # For drivers
//
// Everything else here and in the subpackages is for drivers, and may change.
//
// A driver calls [Open], makes what it needs, and closes all that, latest first,
// before the [Device]. Work requests address memory by its virtual address,
// unless a key was given another. Any goroutine may use a Device; a queue or a
// [KeyCache] belongs to one at a time.
//
// # Memory keys and their ordering
//
// A driver gets a key from [Device.Register], [Device.NewDirectKey],
// [Device.NewIndirectKey] or [Device.NewWrappedKey]. All of them take their PCIe
// ordering from [SetOrdering], which also holds the rule that keys stay strict
// on Haswell and Broadwell CPUs. A UMR changes a key's entries and length, and
// never its ordering.
//
// # Files
//
//	ordering.go       SetOrdering and the Haswell/Broadwell rule
//	mkey.go           direct, indirect and wrapped keys
//	keycache.go       the keys of packet pools
//	query.go          Query, Drives and Adapter
//	capabilities*.go  what firmware offers; report.go prints it
//	device.go         Open, and the sharing of a function among drivers
//	errors.go         firmware's refusals and failures
//	cq.go, qp.go      completion queues and queue pairs; queuemem.go has their memory
//	sendring.go       work requests, UMRs among them
//	enginequeue.go    the queue on which an offload engine takes jobs
//	uar.go            doorbell pages
//	roce.go           RoCE addresses
//	portwatch.go      changes of the link
//	switchdev.go      the refusal of Ethernet in switchdev mode
//	backend.go        the interface to the two ways of reaching an adapter:
//	vfio*.go          as its only driver, through VFIO
//	uverbs*.go        beside the kernel's driver, through DevX
//	prm/              the layouts of commands and descriptors
//	netdev/           the kernel's network interface of a function
package mlx5

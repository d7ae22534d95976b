// Package sim is a mock of Linux's sysfs, VFIO, uio and an IOMMU, on which
// drivers and whole programs run unchanged against models of devices, without
// root or hardware.
//
// A test calls [Start] with a model, such as one from sim/mlx5sim or sim/virtionet.
// For several devices or another kind of machine, it makes a [Host] with [New] and
// sets that as eal.Config.Host. A program imports sim/all and is given --sim MODEL.
//
// A model of a new device implements [Model], reaches memory through its [Bus],
// and announces itself with [Register]. What serves models elsewhere, such as to
// an emulator, implements Bus and uses a [ConfigSpace]. Tests of applications need
// none of those. Model and Bus never gain methods: what is added later is an
// optional interface, as [Poller] is. See docs/sim.md.
package sim

// Package hugepage allocates memory outside the Go heap for packet buffers,
// descriptor rings and anything else that a device or another process reads.
//
// A [Memory] grows by segments, each an unnamed file mapped once, and hands out
// aligned [Block] values from them. Every page is present before Alloc returns,
// so a shortage is an error there and not a SIGBUS later. A segment is unmapped
// with its last block, and the kernel reclaims everything when the process dies.
//
// By default a segment is made of hugepages if enough are free, else of
// transparent hugepages, else of ordinary pages; see [Policy]. A [Mapper] keeps
// an IOMMU in step with the segments. [Survey] reports the machine's hugepages.
//
// The garbage collector does not look inside a block: store no Go pointers there.
//
// An application sets a [Config] through package eal, takes the Memory from its
// runtime, and gives it to mbuf.NewPool. [Mapper], [Region], [Memory.Attach],
// [Memory.OnClose], [Block.IOVA] and [Block.File] are for drivers.
package hugepage

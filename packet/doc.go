// Package packet reads, builds and rewrites Ethernet frames without allocating.
//
// A view, such as [Ethernet] or [IPv4], is a byte slice that starts at that
// header: convert a slice to get one. No method panics on a short slice. A field
// that is not there reads as zero and ignores writes, and Valid says whether the
// header makes sense. Views see one slice, so only the first segment of a chain.
//
// The functions that take an [mbuf.Buf] follow chains, respect read-only clones
// and keep the buffer's checksum state right. Use [RewriteSource] and its kin to
// change received packets, whose checksums Linux may have left unfinished.
// [FinishChecksum], [InsertVLAN] and [Segment] do in software what a device's
// offloads would, and [Hasher] does the same for receive-side scaling.
//
// [FinishChecksum], [Segment], [SegmentCount], [SkipSegments] and [Tunnelled] are
// mainly for drivers and device models: a port of package ethdev does those steps
// itself when it sends.
package packet

package memif

import "github.com/gopmd/gopmd/pmd/net/memif/internal/wire"

const cacheLine = 64

func wholeLines(n uint32) uint32 { return (n + cacheLine - 1) &^ (cacheLine - 1) }

// plan lays out a client's region: each ring, followed by its buffers unless
// the client is zero-copy.
//
// Towards the client, every slot has a buffer of its own. They are an odd
// number of cache lines apart, so that their first lines use every cache set.
//
// Towards the server, frames are packed one after another, which lets both
// CPUs stream them. Laps alternate between two areas: when one begins, the lap
// before last has been read, so its area is free whatever the frames' sizes.
type plan struct {
	rings    []ringPlace
	ringSize int
	stride   uint32
	size     uint64
}

type ringPlace struct {
	toServer        bool
	index           uint16
	offset, buffers uint32
}

func newPlan(o Options, toClient, toServer, ringSize int) plan {
	p := plan{ringSize: ringSize}
	if !o.ZeroCopy {
		p.stride = wholeLines(uint32(o.BufferSize)) | cacheLine
	}
	ringBytes := wholeLines(uint32(wire.HeaderSize + ringSize*wire.DescriptorSize))
	add := func(toServer bool, count int, areas uint64) {
		for i := range count {
			p.rings = append(p.rings, ringPlace{toServer, uint16(i), uint32(p.size), uint32(p.size) + ringBytes})
			p.size += uint64(ringBytes) + areas*uint64(ringSize)*uint64(p.stride)
		}
	}
	add(true, toServer, 2)
	add(false, toClient, 1)
	return p
}

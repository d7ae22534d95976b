package rdma

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// PD is a protection domain: a queue pair can use only the memory and the address
// handles of its own.
type PD struct {
	resource
	device  *Device
	backend PDBackend
}

// NewPD makes a protection domain.
func (d *Device) NewPD() (*PD, error) {
	return create(d, &d.resource, func() (*PD, error) {
		backend, err := d.backend.NewPD()
		if err != nil {
			return nil, err
		}
		pd := &PD{device: d, backend: backend}
		d.adopt(&pd.resource, "protection domain", backend.Close)
		return pd, nil
	})
}

// Device returns the device that the domain is on.
func (pd *PD) Device() *Device { return pd.device }

// Close closes the domain with its queue pairs, memory and address handles.
func (pd *PD) Close() error { return pd.device.closeResource(&pd.resource) }

// Access is what may be done to registered memory. The device can always read it.
type Access uint32

// The rights. RemoteWrite and RemoteAtomic imply LocalWrite.
const (
	LocalWrite Access = 1 << iota // for receives, reads and the results of atomics
	RemoteWrite
	RemoteRead
	RemoteAtomic

	FullAccess = LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic

	// RelaxedOrdering lets writes to the memory land in any order, which may be
	// faster. Its reader must then wait for a completion, and not poll the memory.
	// A device may ignore it.
	RelaxedOrdering Access = 1 << 20
)

// MRConfig describes a memory region. The zero value lets the device only read it.
type MRConfig struct {
	Access Access

	_ [0]func() // not comparable, so that it can gain a list
}

// SGE is a piece of registered memory in a scatter-gather list; see [MR.SGE].
type SGE struct {
	Addr     uint64
	Len, Key uint32
}

// Remote is a place in a peer's registered memory; see [MR.Remote].
type Remote struct {
	Addr uint64
	Key  uint32
}

// Add returns the place that is offset bytes further on.
func (r Remote) Add(offset int) Remote { return Remote{r.Addr + uint64(offset), r.Key} }

// MR is a memory region: memory that is registered with a device.
type MR struct {
	resource
	device     *Device
	memory     []byte
	lkey, rkey uint32
}

// Register lets the device use memory, in the Go heap or not, until the region is
// closed. It counts against the locked-memory limit.
func (pd *PD) Register(memory []byte, config MRConfig) (*MR, error) {
	if len(memory) == 0 {
		return nil, pd.device.wrap(errors.New("cannot register an empty slice"))
	}
	pinner := new(runtime.Pinner) // which ignores memory outside the heap
	pinner.Pin(&memory[0])
	return pd.register(memory, config, func() error {
		pinner.Unpin()
		return nil
	})
}

// Alloc registers size bytes of new, zeroed, page-aligned memory outside the Go
// heap. Closing the region unmaps them.
func (pd *PD) Alloc(size int, config MRConfig) (*MR, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, pd.device.wrap(fmt.Errorf("allocate %d bytes: %w", size, err))
	}
	return pd.register(memory, config, func() error { return unix.Munmap(memory) })
}

func (pd *PD) register(memory []byte, config MRConfig, free func() error) (*MR, error) {
	mr, err := create(pd.device, &pd.resource, func() (*MR, error) {
		if config.Access&^(FullAccess|RelaxedOrdering) != 0 {
			return nil, fmt.Errorf("access %#x has unknown rights", config.Access)
		}
		if config.Access&(RemoteWrite|RemoteAtomic) != 0 {
			config.Access |= LocalWrite
		}
		lkey, rkey, backend, err := pd.backend.Register(memory, config)
		if err != nil {
			return nil, err
		}
		mr := &MR{device: pd.device, memory: memory[:len(memory):len(memory)], lkey: lkey, rkey: rkey}
		pd.adopt(&mr.resource, "memory region", func() error {
			if err := backend.Close(); err != nil {
				return err
			}
			return free()
		})
		return mr, nil
	})
	if err != nil {
		return nil, errors.Join(err, free())
	}
	return mr, nil
}

// Bytes returns the region's memory.
func (mr *MR) Bytes() []byte { return mr.memory }

// SGE names length bytes from an offset. Like slicing, it panics if they are not
// all in the region.
func (mr *MR) SGE(offset, length int) SGE {
	// A length past 32 bits stays too long to post.
	size := min(uint64(len(mr.memory[offset:][:length])), math.MaxUint32)
	return SGE{uverbs.Address(mr.memory) + uint64(offset), uint32(size), mr.lkey}
}

// Remote returns what a peer needs to reach the start of the region.
func (mr *MR) Remote() Remote { return Remote{uverbs.Address(mr.memory), mr.rkey} }

// Close ends the registration. No unfinished request may name the region.
func (mr *MR) Close() error { return mr.device.closeResource(&mr.resource) }

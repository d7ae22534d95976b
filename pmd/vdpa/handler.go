package vdpa

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// logPage is how much memory a bit of the dirty log stands for.
const logPage = 4096

// handler passes the server's rings to a Backend. Memory is pinned when a ring
// first needs it, and stays so while rings stop and start.
type handler struct {
	log   zerolog.Logger
	dirty DirtyLogger // the backend, if it is one

	mu                sync.Mutex
	backend           Backend // nil once closed
	rings             []vhostuser.Ring
	hasMemory, hasLog bool
	down              error
}

var _ vhostuser.Pinner = (*handler)(nil)

func (h *handler) Start(r vhostuser.Ring) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	used, err := usedIndex(r)
	if err != nil {
		return err
	}
	if r.First { // a back end that crashed has told the front end nothing
		r.Base = used
	}
	if err := h.pin(r); err != nil {
		return err
	}
	err = h.backend.Start(Ring{
		Index: r.Index, Size: r.Size, Features: uint64(r.Features), MTU: r.MTU, Base: r.Base,
		Desc: guestAddr(r, r.Addr.Desc), Available: guestAddr(r, r.Addr.Avail), Used: guestAddr(r, r.Addr.Used),
		Kick: int(r.Kick), Call: int(r.Call), Log: r.Log != nil, Fail: r.Fail,
	})
	if err == nil {
		h.rings[r.Index] = r
	}
	return err
}

func (h *handler) pin(r vhostuser.Ring) error {
	if !h.hasMemory {
		var regions []Region
		for _, region := range r.Memory {
			regions = append(regions, Region{region.GuestAddr, region.Bytes})
		}
		if err := h.backend.SetMemory(regions); err != nil {
			return fmt.Errorf("the guest's memory: %w", err)
		}
		h.hasMemory = true
	}
	if r.Log != nil && !h.hasLog {
		if h.dirty == nil {
			return fmt.Errorf("the dirty log: %w by the driver", errors.ErrUnsupported)
		}
		if err := h.dirty.SetLog(r.Log); err != nil {
			return fmt.Errorf("the dirty log: %w", err)
		}
		h.hasLog = true
	}
	return nil
}

func (h *handler) Stop(index int) uint16 {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.rings[index]
	h.rings[index] = vhostuser.Ring{}
	used, err := h.backend.Stop(index)
	if err != nil {
		h.warn(err, "stopping a ring")
		used, err = usedIndex(r)
		h.warn(err, "reading its used index")
	}
	if !shm.Guard(func() { logUsedRing(r) }) {
		h.warn(shm.ErrFault, "marking the dirty log")
	}
	return used
}

func (h *handler) UnpinMemory() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasMemory = false
	h.warn(h.backend.SetMemory(nil), "releasing the guest's memory")
}

func (h *handler) UnpinLog() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hasLog = false; h.dirty != nil {
		h.warn(h.dirty.SetLog(nil), "releasing the dirty log")
	}
}

func (h *handler) Link(down error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down = down
	h.log.Debug().Bool("running", down == nil).AnErr("cause", down).Msg("the rings changed state")
}

func (h *handler) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	backend := h.backend
	h.backend, h.down = nil, ErrClosed
	return backend.Close()
}

// warn is for errors that the protocol has no way to return.
func (h *handler) warn(err error, doing string) {
	if err != nil {
		h.log.Warn().Err(err).Msg(doing)
	}
}

func guestAddr(r vhostuser.Ring, userAddr uint64) uint64 {
	_, addr := r.Memory.Area(userAddr, 1)
	return addr
}

func usedIndex(r vhostuser.Ring) (index uint16, err error) {
	split, err := virtio.NewSplit(r.Size, r.Desc, r.Driver, r.Device)
	if err == nil && !shm.Guard(func() { index = virtio.LE16(barrier.LoadAcquire16(&split.Used.Index)) }) {
		err = shm.ErrFault
	}
	return index, err
}

// logUsedRing marks what hardware writes without logging it.
func logUsedRing(r vhostuser.Ring) {
	start := guestAddr(r, r.Addr.Used)
	for page := start / logPage; page <= (start+uint64(len(r.Device))-1)/logPage && page/8 < uint64(len(r.Log)); page++ {
		shm.SetBit(r.Log, page)
	}
}

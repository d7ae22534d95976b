package hugepage

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

var errInjected = errors.New("injected failure")

// fakeIOMMU refuses what VFIO refuses: overlaps and inexact unmaps.
type fakeIOMMU struct {
	regions   []Region
	maps      int
	failMap   int // fail the nth MapDMA
	failUnmap bool
}

func (f *fakeIOMMU) MapDMA(r Region) error {
	if f.maps++; f.maps == f.failMap {
		return errInjected
	}
	for _, other := range f.regions {
		if r.IOVA < other.IOVA+uint64(len(other.Bytes)) && other.IOVA < r.IOVA+uint64(len(r.Bytes)) {
			return syscall.EEXIST
		}
	}
	if (r.IOVA|uint64(len(r.Bytes)))%uint64(os.Getpagesize()) != 0 {
		return syscall.EINVAL
	}
	f.regions = append(f.regions, r)
	return nil
}

func (f *fakeIOMMU) UnmapDMA(r Region) error {
	if f.failUnmap {
		return errInjected
	}
	i := slices.IndexFunc(f.regions, func(other Region) bool { return other.IOVA == r.IOVA && len(other.Bytes) == len(r.Bytes) })
	if i < 0 {
		return syscall.ENOENT
	}
	// These fail if the mapping or the file is already gone.
	if err := errors.Join(unix.Msync(r.Bytes, unix.MS_ASYNC), unix.Fstat(r.FD, new(unix.Stat_t))); err != nil {
		return err
	}
	f.regions = slices.Delete(f.regions, i, i+1)
	return nil
}

func (f *fakeIOMMU) translate(iova uint64) *byte {
	for _, r := range f.regions {
		if iova-r.IOVA < uint64(len(r.Bytes)) {
			return &r.Bytes[iova-r.IOVA]
		}
	}
	return nil
}

func attach(t *testing.T, m *Memory) *fakeIOMMU {
	t.Helper()
	iommu := new(fakeIOMMU)
	_, err := m.Attach(iommu)
	testenv.Must(t, err)
	return iommu
}

func wantRegions(t *testing.T, iommu *fakeIOMMU, n int) {
	t.Helper()
	if len(iommu.regions) != n {
		t.Fatalf("%d regions are mapped, want %d", len(iommu.regions), n)
	}
}

var own = Options{Exclusive: true}

func TestAttachAndDetach(t *testing.T) {
	m := open(t, Config{})
	stays := attach(t, m)
	for range 3 {
		alloc(t, m, 1, own)
	}
	for nth := 1; nth <= 3; nth++ {
		failing := &fakeIOMMU{failMap: nth}
		_, err := m.Attach(failing)
		wantError(t, err, errInjected)
		testenv.Must(t, allocError(m, 1, own))
		wantRegions(t, failing, 0)
	}
	leaves := new(fakeIOMMU)
	detach, err := m.Attach(leaves)
	testenv.Must(t, err)
	wantRegions(t, leaves, 3)
	testenv.Must(t, detach())
	testenv.Must(t, detach())
	alloc(t, m, 1, own)
	wantRegions(t, leaves, 0)
	wantRegions(t, stays, 4)
}

func TestFailedMapUndoesAlloc(t *testing.T) {
	m := open(t, Config{})
	first, second := attach(t, m), attach(t, m)
	second.failMap = 1
	wantError(t, allocError(m, 1, Options{}), errInjected)
	wantRegions(t, first, 0)
	if got := alloc(t, m, 1, Options{}).IOVA(0); got != 4<<30 || footprint(t).descriptors != 1 {
		t.Errorf("the failure left something behind: IOVA %#x, %+v", got, footprint(t))
	}
}

func TestFailedUnmapKeepsMemoryOutOfUse(t *testing.T) {
	m := open(t, Config{})
	iommu := attach(t, m)
	stuck := alloc(t, m, 1, Options{})
	iommu.failUnmap = true
	wantError(t, stuck.Free(), errInjected, "stays mapped")
	*iommu.translate(stuck.IOVA(0)) = 1
	iommu.failUnmap = false
	next := alloc(t, m, 1, Options{})
	if next.IOVA(0) == stuck.IOVA(0) {
		t.Error("memory that the device can reach was reused")
	}
	testenv.Must(t, next.Free())
	testenv.Must(t, m.Close())
	wantRegions(t, iommu, 0)
}

func TestPhysicalAddresses(t *testing.T) {
	testenv.Root(t)
	needHugepages(t, 8)
	if emulated() {
		t.Skip("under qemu-user, pagemap describes the emulator")
	}
	if err := checkPagemap(); err != nil {
		testenv.Missing(t, err.Error())
	}
	m := open(t, Config{IOVA: IOVAPhysical})
	iommu := attach(t, m)
	head, tail := alloc(t, m, 5*mib, Options{}), alloc(t, m, 100, Options{})
	wantRegions(t, iommu, 3)
	testenv.Must(t, head.Free())
	first, second := alloc(t, m, 3*mib/2, Options{}), alloc(t, m, 3*mib/2, Options{})

	// The kernel's own record of each frame is the witness.
	flags, err := os.Open("/proc/kpageflags")
	testenv.Must(t, err)
	defer flags.Close()
	for _, b := range []*Block{first, second, tail} {
		last := b.Size() - 1
		if b.IOVA(last)-b.IOVA(0) != uint64(last) || iommu.translate(b.IOVA(last)) != &b.Bytes()[last] {
			t.Errorf("a block smaller than a page runs from %#x to %#x", b.IOVA(0), b.IOVA(last))
		}
		var raw [8]byte
		_, err := flags.ReadAt(raw[:], int64(b.IOVA(0)-uint64(b.Addr()%(2*mib)))/int64(os.Getpagesize())*8)
		testenv.Must(t, err)
		const hugeHead = 1<<15 | 1<<17 // KPF_COMPOUND_HEAD, KPF_HUGE
		if got := binary.NativeEndian.Uint64(raw[:]); got&hugeHead != hugeHead {
			t.Errorf("%#x is not in a hugepage: flags %#x", b.IOVA(0), got)
		}
	}
	wantError(t, allocError(m, 1, Options{Align: 4 * mib}), nil, "use larger pages")
	if m.IOVAMode() != IOVAPhysical {
		t.Error("wrong mode")
	}
}

func TestPhysicalAddressesNeedPrivilege(t *testing.T) {
	if os.Geteuid() == 0 && role() == "" {
		run(t, child(t, "nobody"))
		return
	}
	if role() == "nobody" {
		testenv.Must(t, syscall.Setuid(65534))
	}
	_, err := New(Config{IOVA: IOVAPhysical})
	wantError(t, err, os.ErrPermission, "CAP_SYS_ADMIN")
	alloc(t, open(t, Config{}), 4*mib, Options{Nodes: linux().nodes()})
}

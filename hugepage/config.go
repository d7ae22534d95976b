package hugepage

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/rs/zerolog"
)

// Policy says whether memory comes from the kernel's reserved (hugetlb) pages.
type Policy int

const (
	// Prefer takes hugepages if enough are free, else transparent hugepages,
	// else ordinary pages. It logs which, and again if that changes.
	Prefer Policy = iota
	// Require takes hugepages or fails with the command that supplies them.
	Require
	// Never leaves reserved hugepages alone, but uses transparent ones.
	Never
)

// IOVAMode says what the addresses given to devices are.
type IOVAMode int

const (
	// IOVAVirtual is for devices behind an IOMMU. Addresses lie between 4 GiB
	// and 512 GiB, are contiguous within a block, and are unrelated to the
	// process's own.
	IOVAVirtual IOVAMode = iota
	// IOVAPhysical is for devices without an IOMMU. It implies [Require] and
	// needs CAP_SYS_ADMIN. Addresses are contiguous only within a page, so a
	// block that fits in one page is never placed across two. The pages are
	// pinned, and if the process dies they outlast its devices' DMA.
	IOVAPhysical
)

// Config describes a [Memory]. The zero value works on any machine.
type Config struct {
	Policy Policy
	// PageSize is the hugepage size in bytes, such as 1<<30. Zero means 2 MiB, or the
	// nearest size that the kernel offers, and then any that the process's cgroup or
	// pod was given. [Prefer] falls back to those.
	PageSize int
	// Dir is a hugetlbfs directory to take pages from in place of memfds. It
	// implies [Require] and the mount's page size. Its files cannot be sealed.
	Dir string
	// Limit caps the mapped bytes, which grow by whole pages. Zero is no cap. Of
	// gigantic pages that blocks share, only the part in use counts.
	Limit int64
	// NodeLimits, unless empty, caps the mapped bytes of each NUMA node by
	// index. A node that has zero or no entry is not used.
	NodeLimits []int64
	// NodeCaps, unless empty, replaces NodeLimits. It differs in that a node that
	// has zero or no entry has no cap.
	NodeCaps []int64
	IOVA     IOVAMode
	// Logger is told which kind of pages is in use. The zero value is silent.
	Logger zerolog.Logger
}

// Options describes one allocation.
type Options struct {
	// Align is a power of two, at most 1 GiB, that divides the block's address
	// and IOVA. Blocks always have at least cache-line alignment.
	Align int
	// Nodes lists the NUMA nodes that may hold the block. Empty means any.
	Nodes []int
	// Near lists NUMA nodes, of which the first that the machine has is preferred. It
	// needs no privilege and never fails an allocation. Nodes overrides it.
	Near []int
	// Exclusive gives the block a descriptor of its own, which it starts at
	// offset 0 and shares with no other block: for a peer or an AF_XDP UMEM.
	// Under [Prefer], an exclusive block below 2 MiB is made of ordinary pages.
	Exclusive bool
	// MayShare spares an Exclusive block from taking gigantic pages, such as those of
	// 1 GiB, for itself. There it lies among other blocks, on base pages of its own,
	// within one hugepage if it fits one, and has no descriptor.
	MayShare bool
}

const (
	// usualPage is the default hugepage size, and the step by which memory
	// made of other pages grows.
	usualPage = 2 << 20
	maxAlign  = 1 << 30
	// giganticPage is the least size of which a program may have just one page.
	giganticPage = 256 << 20
	// The I/O address space lies above the x86 MSI window and the 32-bit PCI
	// hole, and within the reach of a 39-bit IOMMU.
	firstIOVA = 1 << 32
	endIOVA   = 1 << 39
	// maxBlock leaves room to round a size up without overflowing an int.
	maxBlock = min(endIOVA-firstIOVA, math.MaxInt-maxAlign+1)
)

func (c Config) validate(basePage int) error {
	switch {
	case c.Policy < Prefer || c.Policy > Never:
		return fmt.Errorf("unknown policy %d: use Prefer, Require or Never", c.Policy)
	case c.IOVA != IOVAVirtual && c.IOVA != IOVAPhysical:
		return fmt.Errorf("unknown IOVA mode %d: use IOVAVirtual or IOVAPhysical", c.IOVA)
	case c.PageSize != 0 && (!powerOfTwo(c.PageSize) || c.PageSize <= basePage):
		return fmt.Errorf("%d bytes is not a hugepage size: use 0 for the default, 2<<20 or 1<<30", c.PageSize)
	case c.Policy == Never && c.Dir != "":
		return errors.New("a hugetlbfs directory (--huge-dir) contradicts policy Never (--no-huge): drop one")
	case c.Policy == Never && c.IOVA == IOVAPhysical:
		return errors.New("physical addresses (--iova-mode=pa) need hugepages, which policy Never (--no-huge) forbids: drop one")
	case c.Limit < 0:
		return fmt.Errorf("the memory limit (-m) is negative: %d", c.Limit)
	case len(c.NodeCaps) > 0:
		if slices.Min(c.NodeCaps) < 0 {
			return fmt.Errorf("a node cap (--socket-limit) is negative: %v", c.NodeCaps)
		}
	case len(c.NodeLimits) > 0 && slices.Min(c.NodeLimits) < 0:
		return fmt.Errorf("a node limit (--socket-mem) is negative: %v", c.NodeLimits)
	case len(c.NodeLimits) > 0 && slices.Max(c.NodeLimits) == 0:
		return errors.New("the node limits (--socket-mem) are all zero: give memory to at least one node")
	}
	return nil
}

// limitsFromCaps turns NodeCaps into NodeLimits for a machine's nodes, which are sorted.
func limitsFromCaps(caps []int64, nodes []int) []int64 {
	if slices.Max(caps) == 0 {
		return nil
	}
	limits := make([]int64, nodes[len(nodes)-1]+1)
	for _, node := range nodes {
		if limits[node] = math.MaxInt64; node < len(caps) && caps[node] > 0 {
			limits[node] = caps[node]
		}
	}
	return limits
}

func powerOfTwo(n int) bool { return n > 0 && bits.OnesCount(uint(n)) == 1 }

// roundUp rounds n up to a multiple of unit, a power of two.
func roundUp[T int | int64 | uint64](n, unit T) T { return (n + unit - 1) &^ (unit - 1) }

// byteCount prints in the largest unit that keeps it exact.
type byteCount int64

func (n byteCount) String() string {
	unit := 0
	for ; unit < 3 && n != 0 && n%1024 == 0; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%d %s", int64(n), [...]string{"bytes", "KiB", "MiB", "GiB"}[unit])
}

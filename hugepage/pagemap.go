package hugepage

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/pod"
)

// physicalAddresses returns the address of each page of present memory. See
// Documentation/admin-guide/mm/pagemap.rst in Linux.
func physicalAddresses(memory []byte, pageSize int) ([]uint64, error) {
	const (
		present   = 1 << 63
		frameMask = 1<<55 - 1
	)
	remedy := "physical addresses (--iova-mode=pa) need CAP_SYS_ADMIN: " + pod.Or(pod.Privileged, "run as root, or use an IOMMU")
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, remedy)
	}
	defer pagemap.Close()
	basePage := uint64(os.Getpagesize())
	addresses := make([]uint64, len(memory)/pageSize)
	for i := range addresses {
		var raw [8]byte
		page := uint64(addressOf(memory[i*pageSize:])) / basePage
		if _, err := pagemap.ReadAt(raw[:], int64(page)*int64(len(raw))); err != nil {
			return nil, fmt.Errorf("looking up a physical address: %w", err)
		}
		entry := binary.NativeEndian.Uint64(raw[:])
		if entry&present == 0 || entry&frameMask == 0 {
			return nil, fmt.Errorf("/proc/self/pagemap hides page frames (%w); %s", os.ErrPermission, remedy)
		}
		addresses[i] = (entry & frameMask) * basePage
	}
	return addresses, nil
}

// checkPagemap looks up a scratch page, so that missing privilege shows early.
func checkPagemap() error {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	page[0] = 1
	_, err = physicalAddresses(page, len(page))
	_ = unix.Munmap(page) // cannot fail on a whole mapping
	return err
}

package hugepage

import (
	"errors"
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/pod"
)

// createFile returns the descriptor of a file that never has a name, so that
// the kernel frees its pages however the process ends.
func createFile(l layout) (fd int, err error) {
	if l.dir != "" {
		fd, err = createInDir(l.dir)
	} else {
		fd, err = createMemfd(l)
	}
	if err != nil {
		return -1, err
	}
	if err = unix.Ftruncate(fd, int64(l.size)); err == nil && l.dir == "" {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("fixing the size of a memory file at %v: %w", byteCount(l.size), err)
	}
	return fd, nil
}

func createInDir(dir string) (int, error) {
	// O_EXCL keeps a peer from linking the file into the directory.
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC|unix.O_LARGEFILE, 0o600)
	if errors.Is(err, unix.EACCES) {
		return -1, fmt.Errorf("creating a file in %q: %w; %s", dir, err, pod.Or(noVolume, fmt.Sprintf("run: sudo chown %d %s", unix.Geteuid(), shellWord(dir))))
	} else if err != nil {
		return -1, fmt.Errorf("creating an unnamed file in %q: %w", dir, err)
	}
	return fd, nil
}

func createMemfd(l layout) (int, error) {
	flags := unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	if l.hugetlb {
		flags |= unix.MFD_HUGETLB | bits.TrailingZeros(uint(l.pageSize))<<unix.MFD_HUGE_SHIFT
	}
	// A hardened kernel insists on MFD_NOEXEC_SEAL; one before 6.3 refuses it.
	fd, err := unix.MemfdCreate("gopmd", flags|unix.MFD_NOEXEC_SEAL)
	if errors.Is(err, unix.EINVAL) {
		fd, err = unix.MemfdCreate("gopmd", flags)
	}
	if err != nil {
		return -1, fmt.Errorf("memfd_create with pages of %v: %w", byteCount(l.pageSize), err)
	}
	return fd, nil
}

// mount describes a hugetlbfs. Unless it has a size option, total is zero.
type mount struct {
	pageSize    int
	total, free int64 // bytes
}

func statMount(dir string) (mount, error) {
	var st unix.Statfs_t
	err := unix.Statfs(dir, &st)
	if err == nil && uint32(st.Type) != unix.HUGETLBFS_MAGIC {
		err = errors.New("it is not on a hugetlbfs")
	}
	if err != nil {
		return mount{}, fmt.Errorf("hugepage directory (--huge-dir) %q: %w; %s", dir, err,
			pod.Or(noVolume, fmt.Sprintf("run: sudo mkdir -p %[1]s && sudo mount -t hugetlbfs none %[1]s", shellWord(dir))))
	}
	pageSize := int(st.Bsize)
	// A mount with only a min_size option reports -1 blocks.
	return mount{pageSize, max(int64(st.Blocks), 0) * int64(pageSize), int64(st.Bfree) * int64(pageSize)}, nil
}

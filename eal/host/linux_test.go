package host

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLinuxFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := (Linux{}).WriteFile(path, []byte("x")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("writing to an absent file gave %v", err)
	}
	if err := os.WriteFile(path, []byte("0123"), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := Linux{}.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	mapped, err := f.Mmap(0, 4, unix.PROT_READ)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := f.Pwrite([]byte("ab"), 1); err != nil || string(mapped) != "0ab3" {
		t.Errorf("the mapping holds %q, %v", mapped, err)
	}
	unread := make([]byte, 4)
	if _, err := f.Ioctl(unix.TIOCINQ, unread); err != nil || binary.NativeEndian.Uint32(unread) != 4 {
		t.Errorf("FIONREAD gave %v, %v", unread, err)
	}
	if err := errors.Join(f.Close(), f.Munmap(mapped)); err != nil {
		t.Error(err)
	}
	if n, err := f.Read(unread); n != 0 || !errors.Is(err, unix.EBADF) {
		t.Errorf("reading after Close gave %d, %v", n, err)
	}
}

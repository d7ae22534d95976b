package rds

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/rdma"
)

var samples = []Atomic{
	{Op: rdma.OpFetchAdd, Operands: rdma.Atomic{Add: 1}, Notify: true},
	{Op: rdma.OpCompareSwap, Operands: rdma.Atomic{Compare: 1, Swap: 2}, Silent: true},
	{Op: rdma.OpMaskedFetchAdd, Operands: rdma.Atomic{Add: 1, NoCarryMask: 2}},
	{Op: rdma.OpMaskedCompareSwap, Operands: rdma.Atomic{Compare: 1, Swap: 2, CompareMask: 3, SwapMask: 4}, Notify: true, Silent: true},
}

func sample(t testing.TB, i int) (Atomic, []byte) {
	a := samples[i]
	a.Remote, a.Local, a.Token = rdma.Remote{Addr: 16, Key: 5}, 24, 9
	control, err := a.AppendControl(nil)
	if err != nil {
		t.Fatal(err)
	}
	return a, control
}

// oracle prints the samples and a notification, laid out by the kernel's header.
const oracle = `#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <linux/rds.h>
#define COMMON .cookie = 5, .remote_addr = 16, .local_addr = 24, .user_token = 9
#define PRINT(kind, type, ...) do { static type value = {__VA_ARGS__}; \
	union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof value)]; } m; memset(&m, 0, sizeof m); \
	m.header = (struct cmsghdr){CMSG_LEN(sizeof value), SOL_RDS, kind}; \
	memcpy(CMSG_DATA(&m.header), &value, sizeof value); fwrite(&m, sizeof m, 1, stdout); } while (0)
int main(void) {
	PRINT(RDS_CMSG_ATOMIC_FADD, struct rds_atomic_args, COMMON, .fadd = {1}, .flags = RDS_RDMA_NOTIFY_ME);
	PRINT(RDS_CMSG_ATOMIC_CSWP, struct rds_atomic_args, COMMON, .cswp = {.compare = 1, .swap = 2}, .flags = RDS_RDMA_SILENT);
	PRINT(RDS_CMSG_MASKED_ATOMIC_FADD, struct rds_atomic_args, COMMON, .m_fadd = {.add = 1, .nocarry_mask = 2});
	PRINT(RDS_CMSG_MASKED_ATOMIC_CSWP, struct rds_atomic_args, COMMON, .flags = RDS_RDMA_NOTIFY_ME | RDS_RDMA_SILENT,
		.m_cswp = {.compare = 1, .swap = 2, .compare_mask = 3, .swap_mask = 4});
	PRINT(RDS_CMSG_RDMA_STATUS, struct rds_rdma_notify, 7, RDS_RDMA_REMOTE_ERROR);
	PRINT(RDS_CMSG_RDMA_STATUS, struct rds_rdma_notify, 8, RDS_RDMA_OTHER_ERROR);
}`

func TestLayoutsMatchLinux(t *testing.T) {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("the C compiler may be for another architecture")
	}
	program := filepath.Join(t.TempDir(), "oracle")
	compile := exec.Command(testenv.Program(t, "gcc", "gcc libc6-dev"), "-xc", "-o", program, "-")
	compile.Stdin, compile.Stderr = strings.NewReader(oracle), os.Stderr
	if err := compile.Run(); err != nil {
		t.Fatal(err)
	}
	printed, err := exec.Command(program).Output()
	if err != nil {
		t.Fatal(err)
	}
	notifications, err := ParseNotifications(printed)
	if !slices.Equal(notifications, []Notification{{7, RemoteError}, {8, OtherError}}) {
		t.Errorf("notifications are %v, %v", notifications, err)
	}
	for i := range samples {
		a, control := sample(t, i)
		if !bytes.HasPrefix(printed, control) {
			t.Errorf("%v is\n% x, not\n% x", a.Op, control, printed[:len(control)])
		}
		if parsed, err := ParseAtomic(printed[:len(control)]); parsed != a || err != nil {
			t.Errorf("%+v is read as %+v, %v", a, parsed, err)
		}
		printed = printed[len(control):]
	}
}

func TestParsingRefusesBadMessages(t *testing.T) {
	_, good := sample(t, 3)
	changed := func(change func(*unix.Cmsghdr, *atomicArgs)) []byte {
		var m struct {
			Header unix.Cmsghdr
			Args   atomicArgs
		}
		if _, err := binary.Decode(good, binary.NativeEndian, &m); err != nil {
			t.Fatal(err)
		}
		change(&m.Header, &m.Args)
		control, _ := binary.Append(nil, binary.NativeEndian, m)
		return control[:m.Header.Len]
	}
	for _, c := range []struct {
		want    string
		control []byte
	}{
		{"exactly one", nil},
		{"exactly one", good[:len(good)-1]},
		{"exactly one", slices.Concat(good, good)},
		{"is short", changed(func(h *unix.Cmsghdr, _ *atomicArgs) { h.Len -= 8 })},
		{"not an atomic", changed(func(h *unix.Cmsghdr, _ *atomicArgs) { h.Type = 10 })},
		{"not an atomic", changed(func(h *unix.Cmsghdr, _ *atomicArgs) { h.Level = unix.SOL_SOCKET })},
		{"local address 0x19 is misaligned", changed(func(_ *unix.Cmsghdr, a *atomicArgs) { a.Local++ })},
		{"remote address 0x14 is misaligned", changed(func(_ *unix.Cmsghdr, a *atomicArgs) { a.Cookie |= 4 << 32 })},
	} {
		if _, err := ParseAtomic(c.control); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if _, err := ParseNotifications(changed(func(h *unix.Cmsghdr, _ *atomicArgs) { h.Type, h.Len = cmsgStatus, h.Len-64 })); err == nil {
		t.Error("a short notification was read")
	}
	if _, err := (Atomic{Op: rdma.OpRead}).AppendControl(nil); err == nil {
		t.Error("a read was encoded as an atomic")
	}
}

func FuzzParse(f *testing.F) {
	for i := range samples {
		_, control := sample(f, i)
		f.Add(control)
	}
	f.Fuzz(func(t *testing.T, control []byte) {
		_, _ = ParseNotifications(control) // it must only not panic
		a, err := ParseAtomic(control)
		if err != nil {
			return
		}
		again, err := a.AppendControl(nil)
		if b, _ := ParseAtomic(again); a != b || err != nil {
			t.Errorf("%+v became %+v, %v", a, b, err)
		}
	})
}

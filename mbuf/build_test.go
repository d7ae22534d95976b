//go:build !gopmd_debug

package mbuf_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("runs the compiler")
	}
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, "go", "golang-go"), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("go %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestAccessorsInline(t *testing.T) {
	out := goTool(t, "build", "-gcflags=-m", ".")
	for name := range strings.FieldsSeq(`IsZero Bytes Len Headroom TrimFront Chained Next Addr IOVA SetLen SetSpan Port SetPort
		Offloads Checksum SetChecksum SegmentSize Headers VLAN RSSHash SetRSSHash Mark SetMark Timestamp SetTimestamp WireLen`) {
		if !strings.Contains(out, "can inline Buf."+name+"\n") {
			t.Errorf("Buf.%s does not inline", name)
		}
	}
}

func TestWithDebugTag(t *testing.T) {
	if out := goTool(t, "test", "-tags=gopmd_debug", "-short", "-v", "."); !strings.Contains(out, "--- PASS: TestDebugNamesCallSites") {
		t.Errorf("the tag's own tests did not run:\n%s", out)
	}
}

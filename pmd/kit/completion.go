package kit

import (
	"runtime"

	"github.com/gopmd/gopmd/barrier"
)

// AfterCompletion is [barrier.FromDevice] for a ring in ordinary memory, after an acquiring load
// of a completion's valid bit. x86 keeps such loads in order, so there it costs nothing.
func AfterCompletion() {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "386" {
		barrier.FromDevice()
	}
}

//go:build !gopmd_debug

package mbuf

const debugging = false

type (
	life  struct{}
	trace struct{}
	user  struct{}
)

func (*user) enter() {}
func (*user) leave() {}

func (b Buf) header() *header { return headerAt(b.addr) }

func (h *header) handle() Buf { return Buf{life: life{}, addr: h.address()} }

func (Buf) checkLive(string)         {}
func (h *header) markAllocated() Buf { return h.handle() }
func (*header) markFreed()           {}
func (*header) poison()              {}

func (*Pool) describeLeaks() string {
	return " (build with -tags gopmd_debug to see where they were allocated)"
}

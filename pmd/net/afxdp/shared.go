package afxdp

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// commons is what a runtime's ports share: sockets, whose UMEM another can use,
// and programs, of which an interface takes only one.
type commons struct {
	sync.Mutex
	sockets  []*socket
	programs []*program
}

// releaseWait bounds the wait for what a closed socket held. The kernel frees
// its queue and locked memory in the background, usually within milliseconds.
const releaseWait = 3 * time.Second

// whileBusy repeats try until it fails for another reason than that, or the deadline has passed.
func whileBusy(deadline time.Time, try func() error) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 100*time.Millisecond) {
		err := try()
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENOBUFS) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

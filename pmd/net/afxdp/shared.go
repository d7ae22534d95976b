package afxdp

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/mbuf"
)

// commons is what a runtime's ports share: sockets, whose UMEM another can use,
// and programs, of which an interface takes only one.
type commons struct {
	sync.Mutex
	sockets  []*socket // those whose UMEM is a pool
	programs []*program
}

func (c *commons) do(f func() error) error {
	c.Lock()
	defer c.Unlock()
	return f()
}

// direct returns how many sockets have pool as their UMEM.
func (c *commons) direct(pool *mbuf.Pool) (n int) {
	for _, s := range c.sockets {
		if s.device.setup.Pool == pool {
			n++
		}
	}
	return n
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

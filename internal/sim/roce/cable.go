package roce

import (
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Cable joins an engine to queue 0 of an Ethernet port. One goroutine at a time uses it.
type Cable struct {
	cache *mbuf.Cache
	rx    *ethdev.RxQueue
	tx    *ethdev.TxQueue
	burst [backlog]mbuf.Buf
	frame []byte
}

// Plug leases the port's first queues until Unplug.
func Plug(port *ethdev.Port) (_ *Cable, err error) {
	if err := port.SetPromiscuous(true); err != nil {
		return nil, err
	}
	c := &Cable{cache: port.Pool().NewCache()}
	if c.rx, err = port.LeaseRx(0, c.cache); err == nil {
		if c.tx, err = port.LeaseTx(0, c.cache); err == nil {
			return c, nil
		}
		c.rx.Release()
	}
	c.cache.Close()
	return nil, err
}

// Unplug releases the queues.
func (c *Cable) Unplug() {
	c.rx.Release()
	c.tx.Release()
	c.cache.Close()
}

// Poll gives the engine what has arrived, and then polls it.
func (c *Cable) Poll(e *Engine, now time.Time) bool {
	arrived := c.burst[:c.rx.Receive(c.burst[:])]
	for _, b := range arrived {
		c.frame = c.frame[:0]
		for data := range b.Segments() {
			c.frame = append(c.frame, data...)
		}
		e.Input(c.frame)
	}
	c.cache.Free(arrived...)
	c.tx.Send(nil)
	return e.Poll(now, c.send) || len(arrived) > 0
}

func (c *Cable) send(frame []byte) bool {
	var ok bool
	if c.burst[0], ok = c.cache.Alloc(); !ok {
		return false
	}
	if !c.cache.Write(c.burst[0], frame) || c.tx.Send(c.burst[:1]) == 0 {
		c.cache.Free(c.burst[0])
		return false
	}
	return true
}

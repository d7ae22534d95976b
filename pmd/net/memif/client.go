package memif

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// A client retries quickly at first, for a server that is just starting.
const (
	firstRetry   = time.Millisecond
	slowestRetry = 200 * time.Millisecond
)

func (d *device) keepConnecting() {
	kit.Redial(d.ctx, firstRetry, slowestRetry, func() time.Duration {
		began := time.Now()
		if d.setDown(d.connect()); time.Since(began) > slowestRetry {
			return firstRetry
		}
		return 0
	})
}

// connect runs one session, and returns why it failed or ended.
func (d *device) connect() (err error) {
	conn, err := d.access.Dial(d.ctx, network, d.options.Socket)
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("no server listens on %q: start one with role=server, and the same socket and socket-abstract", d.options.Socket)
	} else if err != nil {
		return err
	}
	c := newChannel(d.ctx, conn)
	s := newSession(d, c)
	defer s.release()
	defer func() { c.close(err) }()

	hello, err := expect[*wire.Hello](c)
	if err != nil {
		return err
	}
	if hello.MinVersion > wire.Version || hello.MaxVersion < wire.Version {
		return fmt.Errorf("the server speaks memif versions %#x to %#x, not %#x", hello.MinVersion, hello.MaxVersion, wire.Version)
	}
	greeting := wire.Init{Version: wire.Version, ID: d.options.ID, Mode: wire.ModeEthernet}
	if s.ip = d.options.IP; s.ip {
		greeting.Mode = wire.ModeIP
	}
	// Servers differ in how much of a full-length secret they keep, so a refusal
	// is followed by the other length.
	if copy(greeting.Secret[:], d.options.Secret); !d.wholeSecret {
		greeting.Secret[shortSecret] = 0
	}
	wire.SetText(greeting.Name[:], programName)
	if err := c.request(&greeting); err != nil {
		d.wholeSecret = !d.wholeSecret
		return err
	}
	if err := d.share(s, c, hello); err != nil {
		return err
	}
	var last wire.Connect
	wire.SetText(last.Name[:], d.setup.Name)
	if err := c.send(&last); err != nil {
		return err
	}
	if _, err := expect[*wire.Connected](c); err != nil {
		return err
	}
	// Only now, as a server may reset the indices when it connects.
	if err := s.start(); err != nil {
		return err
	}
	return d.serve(s, c, wire.Text(hello.Name[:]))
}

// share makes the regions and rings, and tells the server of each.
func (d *device) share(s *session, c channel, hello *wire.Hello) error {
	p := newPlan(d.options,
		min(d.setup.RxQueues, int(hello.MaxToClient)+1),
		min(d.setup.TxQueues, int(hello.MaxToServer)+1),
		min(d.options.RingSize, 1<<min(hello.MaxLog2RingSize, maxLog2RingSize)))
	block, err := d.memory.Alloc(int(p.size), hugepage.Options{Exclusive: true})
	if err != nil {
		return err
	}
	s.cleanup = append(s.cleanup, block.Free)
	blocks := []*hugepage.Block{block}
	if d.options.ZeroCopy {
		blocks = append(blocks, d.setup.Pool.Block())
	}
	for i, b := range blocks {
		s.addRegion(b.Bytes())
		fd, _ := b.File()
		page := uint64(b.PageSize()) // a peer cannot unmap part of a hugepage
		if err := c.request(&wire.AddRegion{Index: uint16(i), Size: (uint64(b.Size()) + page - 1) / page * page}, fd); err != nil {
			return err
		}
	}
	for _, at := range p.rings {
		r, err := d.makeRing(s, block.Bytes(), p, at)
		if err != nil {
			return err
		}
		m := wire.AddRing{Index: at.index, Offset: at.offset, Log2Size: uint8(bits.TrailingZeros(uint(p.ringSize)))}
		if at.toServer {
			m.Flags, r.lead = wire.RingToServer, uint16(p.ringSize)
			s.tx = append(s.tx, r)
		} else {
			s.rx = append(s.rx, r)
		}
		if err := c.request(&m, int(r.interrupt)); err != nil {
			return err
		}
	}
	return nil
}

func (d *device) makeRing(s *session, memory []byte, p plan, at ringPlace) (*ring, error) {
	interrupt, err := eventfd.New()
	if err != nil {
		return nil, err
	}
	s.ownEventFD(interrupt)
	r, err := newRing(s, memory, at.offset, p.ringSize, false, interrupt)
	if err != nil {
		return nil, err
	}
	if !shm.Guard(func() { r.header.Cookie = wire.Cookie }) {
		return nil, shm.ErrFault
	}
	if d.options.ZeroCopy {
		r.lent = make([]mbuf.Buf, p.ringSize)
	} else {
		r.bufferSize, r.buffers, r.stride = uint32(d.options.BufferSize), at.buffers, p.stride
	}
	return r, nil
}

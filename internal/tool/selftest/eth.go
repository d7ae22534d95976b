package selftest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	// linkTime allows for the training of a fast link, which opening may restart.
	linkTime = 20 * time.Second
	// ringDepth lets the pool fill four rings at eight buffers a frame, and a peer's.
	ringDepth = 128
	jumboMTU  = 9000

	errSharedPort = skip("it would change the host's own interface")
)

// None of these checks sends.
var ethSuite = suite[*port]{classEth, openEth, []check[*port]{
	{"capabilities", checkEthInfo},
	{"link", checkLink},
	{"mtu", checkMTU},
	{"mac", checkMAC},
	{"queues", checkQueues},
	{"rss", checkRSS},
	{"rules", checkRules},
}}

// port is an open port that can be opened again with more queues.
type port struct {
	*ethdev.Port
	rt     *eal.Runtime
	target *target
}

func openEth(s *step, rt *eal.Runtime) (*port, error) { return openPort(s, rt, s.target) }

func openPort(s *step, rt *eal.Runtime, t *target) (*port, error) {
	if err := s.leaveAlone(t); err != nil {
		return nil, err
	}
	pool, err := sharedPool(rt, 8192)
	if err != nil {
		return nil, err
	}
	p := &port{rt: rt, target: t}
	return p, p.open(pool, 1)
}

// sharedPool returns the runtime's one pool, which is made at the first call.
func sharedPool(rt *eal.Runtime, size int) (*mbuf.Pool, error) {
	const name = "selftest"
	for _, pool := range mbuf.Pools(rt.Memory()) {
		if pool.Name() == name {
			return pool, nil
		}
	}
	return mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Name: name, Size: size, CacheSize: 32})
}

func (p *port) open(pool *mbuf.Pool, queues int) error {
	opened, err := ethdev.Open(p.rt, p.target.text(classEth), ethdev.Config{Pool: pool, Queues: queues, Depth: ringDepth})
	if err == nil {
		p.Port = opened
	}
	return err
}

// widen opens the port again with four queues, or else two. A device that has
// only one is left as it was, and the result is a skip.
func (p *port) widen() (err error) {
	if queues, _ := p.QueueCounts(); queues > 1 {
		return nil
	}
	if err := p.Close(); err != nil {
		return err
	}
	for _, queues := range []int{4, 2} {
		if err = p.open(p.Pool(), queues); err == nil {
			return nil
		}
	}
	if err := p.open(p.Pool(), 1); err != nil {
		return err
	}
	if p.target.Capabilities != nil { // every ConnectX has several
		return err
	}
	return skip("it opens with one queue only: " + err.Error())
}

// skipUnsupported turns a driver's lack of a setting into a skip.
func skipUnsupported(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return skip(err.Error())
	}
	return err
}

func checkEthInfo(s *step, p *port) error {
	info := p.Info()
	s.note("driver %s, MTU %d of at most %d, RSS fields %#x", p.Driver(), info.MTU, info.MaxMTU, uint32(info.RSSFields))
	s.note("offloads: checksum %t, segmentation %t, VLAN %t",
		info.Offloads&mbuf.OffloadChecksum != 0, info.Offloads&mbuf.OffloadSegmentation != 0, info.Offloads&mbuf.OffloadVLAN != 0)
	switch {
	case info.MTU < 68 || info.MTU > info.MaxMTU:
		return fmt.Errorf("an MTU of %d is impossible", info.MTU)
	case info.MAC.IsMulticast():
		return errors.New("its own address is a multicast one")
	}
	return nil
}

func (p *port) awaitLink(s *step) error {
	ctx, cancel := context.WithTimeout(s.ctx, min(linkTime, s.Timeout/2))
	defer cancel()
	if p.WaitLink(ctx) == nil {
		return nil
	}
	return errors.Join(fmt.Errorf("the link is down: %s", p.Link().Reason), s.ctx.Err())
}

// checkLink takes a port without a cable to be in order, unless one was promised.
func checkLink(s *step, p *port) error {
	if s.Loopback && s.peer(s.target) != s.target {
		return skip("it needs the other port open: see loopback.1")
	}
	err := p.awaitLink(s)
	switch {
	case err == nil:
		s.note("up, at %d Mb/s (0 is unknown)", p.Link().Mbps)
	case !s.Loopback && s.ctx.Err() == nil:
		return skip(err.Error())
	}
	return err
}

// withMTU calls f while the port has another MTU.
func (p *port) withMTU(mtu int, f func() error) (err error) {
	if len(p.target.interfaces) > 0 {
		return errSharedPort
	}
	return change("MTU", func() int { return p.Info().MTU }, p.SetMTU, mtu, f)
}

// change calls f while a setting has another value, and then restores it.
func change[T comparable](what string, get func() T, set func(T) error, value T, f func() error) (err error) {
	old := get()
	if err := set(value); err != nil {
		return skipUnsupported(err)
	}
	defer func() {
		if failure := set(old); failure != nil {
			err = fmt.Errorf("restoring the %s: %w", what, failure)
		} else if get() != old {
			err = fmt.Errorf("the %s was not restored", what)
		}
	}()
	if get() != value {
		return fmt.Errorf("the new %s was accepted, but does not read back", what)
	}
	return f()
}

func nothing() error { return nil }

func checkMTU(s *step, p *port) error {
	for _, mtu := range []int{min(1280, p.Info().MaxMTU), min(jumboMTU, p.Info().MaxMTU)} {
		if err := p.withMTU(mtu, nothing); err != nil {
			return err
		}
		s.note("set %d, and restored it", mtu)
	}
	return nil
}

func checkMAC(_ *step, p *port) error {
	// On a ConnectX the address is only a filter of this port's.
	if len(p.target.interfaces) > 0 && p.target.Capabilities == nil {
		return errSharedPort
	}
	if p.Info().MAC == (packet.MAC{}) {
		return skip("it has no address to restore")
	}
	return change("address", func() packet.MAC { return p.Info().MAC }, p.SetMAC, packet.RandomMAC(), nothing)
}

// queues are the leases of all of a port's queues.
type queues struct {
	rx []*ethdev.RxQueue
	tx []*ethdev.TxQueue
}

// lease returns what it has leased even if it fails. Release that.
func (p *port) lease(cache *mbuf.Cache) (q queues, err error) {
	count, _ := p.QueueCounts()
	for i := range count {
		rx, err := p.LeaseRx(i, cache)
		if err != nil {
			return q, err
		}
		q.rx = append(q.rx, rx)
		tx, err := p.LeaseTx(i, cache)
		if err != nil {
			return q, err
		}
		q.tx = append(q.tx, tx)
	}
	return q, nil
}

func (q queues) release() {
	for _, rx := range q.rx {
		rx.Release()
	}
	for _, tx := range q.tx {
		tx.Release()
	}
}

func checkQueues(s *step, p *port) error {
	if err := p.widen(); err != nil {
		return err
	}
	cache := p.Pool().NewCache()
	defer cache.Close()
	q, err := p.lease(cache)
	defer q.release()
	if err != nil {
		return err
	}
	var burst [32]mbuf.Buf
	for i, rx := range q.rx {
		cache.Free(burst[:rx.Receive(burst[:])]...)
		if err := rx.Err(); err != nil && !p.Info().Recorded {
			return fmt.Errorf("receive queue %d: %w", i, err)
		}
	}
	s.note("made and polled %d queues", len(q.rx))
	return nil
}

// withRSS calls f while the port has several queues, and a key and table of the test's.
func (p *port) withRSS(f func(ethdev.RSS) error) (err error) {
	if err := p.widen(); err != nil {
		return err
	}
	if p.Info().RSSFields == 0 {
		return skip("the device has no RSS")
	}
	old, err := p.RSS()
	if err != nil {
		return skipUnsupported(err)
	}
	count, _ := p.QueueCounts()
	want := ethdev.RSS{Key: pattern(1, len(old.Key)), Fields: p.Info().RSSFields}
	for i := range old.Table {
		want.Table = append(want.Table, uint16(count-1-i%count))
	}
	if err = p.SetRSS(want); errors.Is(err, errors.ErrUnsupported) { // some devices keep the key that they opened with
		want.Key, want.Fields = old.Key, old.Fields
		err = p.SetRSS(want)
	}
	if err != nil {
		return skipUnsupported(err)
	}
	defer func() {
		if failure := p.SetRSS(old); failure != nil {
			err = fmt.Errorf("restoring RSS: %w", failure)
		}
	}()
	got, err := p.RSS()
	if err != nil {
		return err
	}
	if !bytes.Equal(got.Key, want.Key) || !slices.Equal(got.Table, want.Table) {
		return errors.New("the new RSS key and table were accepted, but do not read back")
	}
	return f(want)
}

func checkRSS(s *step, p *port) error {
	return p.withRSS(func(rss ethdev.RSS) error {
		if bytes.Equal(rss.Key, pattern(1, len(rss.Key))) {
			s.note("set a key of %d bytes and a table of %d entries, and restored them", len(rss.Key), len(rss.Table))
		} else {
			s.note("set a table of %d entries, and restored it; the device's key cannot change", len(rss.Table))
		}
		return nil
	})
}

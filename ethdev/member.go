package ethdev

import (
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/mbuf"
)

// Member is a lease on every queue of a port, for a driver that is built on other
// ports, as a bond is. Each queue belongs to one goroutine at a time. That
// goroutine passes its own cache, which for a receive queue is of the port's pool.
type Member struct {
	*Port
	cache  *mbuf.Cache
	rx     []*RxQueue
	tx     []*TxQueue
	before []counters // of the transmit queues, when the lease began
	lost   [dropReasons]uint64
}

// LeaseAll leases the port as a member. Release uses cache.
func (p *Port) LeaseAll(cache *mbuf.Cache) (*Member, error) {
	m := &Member{Port: p, cache: cache}
	receivers, senders := p.QueueCounts()
	for i := range receivers {
		rx, err := p.LeaseRx(i, cache)
		if err != nil {
			m.Release()
			return nil, err
		}
		m.rx = append(m.rx, rx)
	}
	for i := range senders {
		tx, err := p.LeaseTx(i, cache)
		if err != nil {
			m.Release()
			return nil, err
		}
		m.tx = append(m.tx, tx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, tx := range m.tx {
		m.before = append(m.before, tx.q.total())
	}
	m.lost = p.totalDrops()
	p.member.Store(m)
	return m, nil
}

// IsMember reports whether another port, such as a bond, is built on this one.
func (p *Port) IsMember() bool { return p.member.Load() != nil }

func (q *Queue) use(cache *mbuf.Cache) *Queue {
	if q.cache != cache { // storing a pointer costs a write barrier
		q.cache = cache
	}
	return q
}

// Receive is [RxQueue.Receive].
func (m *Member) Receive(queue int, cache *mbuf.Cache, bufs []mbuf.Buf) int {
	m.rx[queue].q.use(cache)
	return m.rx[queue].Receive(bufs)
}

// Send is [TxQueue.Send]. If it takes less than the whole burst, refusal says why.
func (m *Member) Send(queue int, cache *mbuf.Cache, bufs []mbuf.Buf) (n int, refusal DropReason) {
	q := m.tx[queue].q.use(cache)
	n = m.tx[queue].Send(bufs)
	return n, q.refusal
}

// RxErr is [RxQueue.Err].
func (m *Member) RxErr(queue int) error { return m.rx[queue].Err() }

// TxErr is [TxQueue.Err].
func (m *Member) TxErr(queue int) error { return m.tx[queue].Err() }

// Arm is [Waker.Arm] for a receive queue that has not ended.
func (m *Member) Arm(queue int, cache *mbuf.Cache) (fd int, ready bool) {
	q := m.rx[queue].q.use(cache)
	if w, ok := q.receiver.(Waker); ok && q.begin() && !q.steered() { // rules hand packets to a queue unseen
		return w.Arm(q)
	}
	return -1, false
}

// Disarm is [Waker.Disarm].
func (m *Member) Disarm(queue int, cache *mbuf.Cache) {
	q := m.rx[queue].q.use(cache)
	if w, ok := q.receiver.(Waker); ok {
		w.Disarm(q)
	}
}

// TxDropped returns a count that grows whenever a transmit queue drops a packet.
func (m *Member) TxDropped(queue int) (n uint64) {
	for _, dropped := range m.tx[queue].q.counters.drops {
		n += dropped
	}
	return n
}

// Sent returns what a transmit queue has sent under this lease. Any goroutine may
// call it, and [Port.ResetStats] does not affect it.
func (m *Member) Sent(queue int) (packets, bytes uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, before := m.Port.tx[queue].total(), m.before[queue]
	return now.packets - before.packets, now.bytes - before.bytes
}

// Drops is like Sent, for all that the port has lost.
func (m *Member) Drops() map[DropReason]uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	drops := map[DropReason]uint64{}
	for r, n := range m.totalDrops() {
		drops[DropReason(r)] = n - m.lost[r]
	}
	return drops
}

// totalDrops needs p.mu.
func (p *Port) totalDrops() [dropReasons]uint64 {
	p.readDeviceDrops()
	drops := p.lost
	p.eachQueue(func(q *Queue) {
		for r, n := range q.counters.load().drops {
			drops[r] += n
		}
	})
	return drops
}

// Release ends the lease. The port stays open.
func (m *Member) Release() {
	for _, rx := range m.rx {
		rx.q.use(m.cache)
		rx.Release()
	}
	for _, tx := range m.tx {
		tx.q.use(m.cache)
		tx.Release()
	}
	m.rx, m.tx = nil, nil
	m.member.CompareAndSwap(m, nil)
}

// Captured reports whether this Send is being copied to a [Mirror], and so must
// leave the burst in its order.
func (q *Queue) Captured() bool { return q.staging != nil }

// Listed returns the device of that name as the runtime's configuration gives it,
// with its keys. If it is not there, Listed returns the name and false.
func Listed(rt *eal.Runtime, name string) (device string, listed bool) {
	for _, device := range rt.Config().Devices {
		if nameOf(device) == nameOf(name) {
			return device, true
		}
	}
	return name, false
}

// HasMembers reports whether a device is of a driver that is built on other ports.
func HasMembers(rt *eal.Runtime, device string) bool {
	_, _, found := findComposite(rt, device)
	return found
}

// findComposite does not ask the kernel about a PCI device, which never has members.
func findComposite(rt *eal.Runtime, device string) (driver Driver, args *eal.DeviceArgs, found bool) {
	if _, err := pci.ParseName(nameOf(device)); err == nil {
		return driver, nil, false
	}
	driver, args, err := drivers.Find(rt, device)
	return driver, args, err == nil && driver.Members != nil
}

func membersOf(rt *eal.Runtime, device string) (members []string) {
	if driver, args, found := findComposite(rt, device); found {
		for _, name := range driver.Members(args) {
			member, _ := Listed(rt, name)
			members = append(members, member)
		}
	}
	return members
}

func nameOf(device string) string {
	if args, err := eal.ParseDeviceArgs(device); err == nil {
		return args.Name()
	}
	return device
}

// withoutMembers keeps a member that has members itself, lest a loop of them vanish unreported.
func withoutMembers(rt *eal.Runtime, devices []string) []string {
	var members []string
	for _, device := range devices {
		members = append(members, membersOf(rt, device)...)
	}
	return slices.DeleteFunc(devices, func(device string) bool { return slices.Contains(members, device) && !HasMembers(rt, device) })
}

// withMembers adds to a device's needs those of its members. It leaves a bad one for Open to report.
func (n Needs) withMembers(rt *eal.Runtime, device string, config Config) Needs {
	for _, member := range membersOf(rt, device) {
		if driver, args, err := drivers.Find(rt, member); err == nil {
			its := driver.needs(args, config)
			n.Queues, n.RingBuffers, n.WithinPage = max(n.Queues, its.Queues), n.RingBuffers+its.RingBuffers, n.WithinPage || its.WithinPage
			n.ForPeer = n.ForPeer || its.ForPeer
		}
	}
	return n
}

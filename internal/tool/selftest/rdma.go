package selftest

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/rdma"
)

var rdmaSuite = suite[*rdma.Device]{classRDMA, openRDMA, []check[*rdma.Device]{
	{"send", connected(checkTransfers(rdma.OpSend))},
	{"write", connected(checkTransfers(rdma.OpWrite))},
	{"read", connected(checkTransfers(rdma.OpRead))},
	{"atomics", connected(checkAtomics)},
	{"masked-atomics", connected(checkMaskedAtomics)},
	{"datagram", checkDatagram},
}}

const regionSize = 16 << 10

func openRDMA(s *step, rt *eal.Runtime) (*rdma.Device, error) {
	d, err := rdma.Open(rt, s.target.text(classRDMA), rdma.Config{})
	if err != nil {
		return nil, err
	}
	port, err := d.Port()
	s.note("driver %s, link up %t, MTU %d", d.Driver(), port.Up, port.MTU)
	noteLimits(s, d.Capabilities())
	return d, err
}

// pair is two queue pairs of one device. Requests go from near to far.
type pair struct {
	pd            *rdma.PD
	cq            *rdma.CQ
	near, far     *rdma.QP
	local, remote *rdma.MR
}

// withPair calls f with a new pair, which is not connected yet.
func withPair(d *rdma.Device, config rdma.QPConfig, f func(*pair) error) (err error) {
	p := new(pair)
	if p.cq, err = d.NewCQ(rdma.CQConfig{Depth: 64}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.cq.Close()) }()
	if p.pd, err = d.NewPD(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.pd.Close()) }()
	config.SendCQ, config.SendDepth, config.ReceiveDepth = p.cq, 16, 16
	for _, qp := range []**rdma.QP{&p.near, &p.far} {
		if *qp, err = p.pd.NewQP(config); err != nil {
			return err
		}
	}
	access := rdma.LocalWrite | rdma.RemoteWrite | rdma.RemoteRead
	if d.Capabilities().Atomics != rdma.Unsupported {
		access |= rdma.RemoteAtomic
	}
	for _, mr := range []**rdma.MR{&p.local, &p.remote} {
		if *mr, err = p.pd.Alloc(regionSize, rdma.MRConfig{Access: access}); err != nil {
			return err
		}
	}
	return f(p)
}

func connected(check func(*step, *pair) error) func(*step, *rdma.Device) error {
	return func(s *step, d *rdma.Device) error {
		return withPair(d, rdma.QPConfig{}, func(p *pair) error {
			if err := errors.Join(p.near.Connect(p.far.Endpoint()), p.far.Connect(p.near.Endpoint())); err != nil {
				return fmt.Errorf("connecting to itself: %w", err)
			}
			return check(s, p)
		})
	}
}

// do posts a request, and a receive if it needs one, and waits for their completions.
// It returns the length of what was received.
func (p *pair) do(s *step, request rdma.Send) (received int, err error) {
	due := 1
	if request.Op == rdma.OpSend {
		if _, err := p.far.PostReceive([]rdma.Receive{{SGEs: []rdma.SGE{p.remote.SGE(0, regionSize)}}}); err != nil {
			return 0, err
		}
		due++
	}
	if _, err := p.near.PostSend([]rdma.Send{request}); err != nil {
		return 0, err
	}
	var completions [2]rdma.Completion
	err = s.await("a completion", func() (bool, error) {
		for _, c := range completions[:p.cq.Poll(completions[:])] {
			if c.Status != rdma.OK {
				return false, fmt.Errorf("it completed as %q", c.Status)
			}
			if due--; c.Op == rdma.OpReceive {
				received = int(c.Len)
			}
		}
		return due == 0, nil
	})
	return received, err
}

func checkTransfers(op rdma.Op) func(*step, *pair) error {
	return func(s *step, p *pair) error {
		from, to := p.local.Bytes(), p.remote.Bytes()
		if op == rdma.OpRead {
			from, to = to, from
		}
		for _, size := range []int{1, 64, 1025, 12289} { // the last takes several packets at any MTU
			want := make([]byte, regionSize)
			copy(want, pattern(size, size))
			copy(from, pattern(size, regionSize))
			clear(to)
			received, err := p.do(s, rdma.Send{Op: op, SGEs: []rdma.SGE{p.local.SGE(0, size)}, Remote: p.remote.Remote()})
			if err == nil && op == rdma.OpSend && received != size {
				err = fmt.Errorf("the receive completed with %d bytes", received)
			}
			if err == nil {
				err = compare("the target", to, want)
			}
			if err != nil {
				return fmt.Errorf("%d bytes: %w", size, err)
			}
		}
		return nil
	}
}

// word is no palindrome, and adding to it carries, so a wrong byte order shows.
const word = 0x01020304_ffffffff

func (p *pair) atomic(s *step, op rdma.Op, operands rdma.Atomic, want uint64) error {
	binary.NativeEndian.PutUint64(p.remote.Bytes(), word)
	clear(p.local.Bytes())
	if _, err := p.do(s, rdma.Send{Op: op, SGEs: []rdma.SGE{p.local.SGE(0, 8)}, Remote: p.remote.Remote(), Atomic: operands}); err != nil {
		return fmt.Errorf("%v: %w", op, err)
	}
	old, now := binary.NativeEndian.Uint64(p.local.Bytes()), binary.NativeEndian.Uint64(p.remote.Bytes())
	if old != word || now != want {
		return fmt.Errorf("%v returned %#x and left %#x, not %#x and %#x", op, old, now, uint64(word), want)
	}
	return nil
}

func checkAtomics(s *step, p *pair) error {
	if p.pd.Device().Capabilities().Atomics == rdma.Unsupported {
		return skip("the device has no atomics")
	}
	if err := p.atomic(s, rdma.OpFetchAdd, rdma.Atomic{Add: 2}, 0x01020305_00000001); err != nil {
		return err
	}
	if err := p.atomic(s, rdma.OpCompareSwap, rdma.Atomic{Compare: word, Swap: 0x1122}, 0x1122); err != nil {
		return err
	}
	return p.atomic(s, rdma.OpCompareSwap, rdma.Atomic{Compare: 1, Swap: 0x1122}, word)
}

func checkMaskedAtomics(s *step, p *pair) error {
	support := p.pd.Device().Capabilities().MaskedAtomics
	if support == rdma.Unsupported {
		return skip("the device has no atomics")
	}
	s.note("they are %v", support)
	if err := p.atomic(s, rdma.OpMaskedFetchAdd, rdma.Atomic{Add: 2, NoCarryMask: 1 << 31}, 0x01020304_00000001); err != nil {
		return err
	}
	return p.atomic(s, rdma.OpMaskedCompareSwap, rdma.Atomic{Compare: 0xff, CompareMask: 0xff, Swap: 0xaaaaaaaa_aaaaaaaa, SwapMask: 0xff << 56}, 0xaa020304_ffffffff)
}

// checkDatagram needs leave to send: if the indicator does not mean what the
// driver takes it to, the datagram goes onto the wire.
func checkDatagram(s *step, d *rdma.Device) error {
	switch c := d.Capabilities(); {
	case !c.UD || !c.Loopback:
		return skip("the device has no loopback indicator")
	case !s.Loopback:
		return skip("needs --loopback")
	}
	const size, qkey = 200, 0x5e1f
	return withPair(d, rdma.QPConfig{Transport: rdma.UD, QKey: qkey}, func(p *pair) error {
		ah, err := p.pd.NewAH(rdma.AHConfig{Addr: p.far.Endpoint().Addr, Loopback: rdma.LoopbackOn})
		if err != nil {
			return err
		}
		copy(p.local.Bytes(), pattern(size, size))
		received, err := p.do(s, rdma.Send{Op: rdma.OpSend, SGEs: []rdma.SGE{p.local.SGE(0, size)}, Dest: rdma.Dest{AH: ah, QPN: p.far.Number(), QKey: qkey}})
		if err != nil {
			return err
		}
		return compare("the datagram", p.remote.Bytes()[rdma.GRHSize:min(max(received, rdma.GRHSize), regionSize)], pattern(size, size))
	})
}

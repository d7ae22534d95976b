package rdma_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
)

// checkTraffic runs every standard operation from a to b, often enough to wrap the rings.
func checkTraffic(a, b mlx5End) {
	random := rand.NewChaCha8([32]byte{})
	ours, theirs := a.mr.Bytes(), b.mr.Bytes()
	for round, size := range []int{0, 1, 12, 13, 32, 33, 1023, 1024, 1025, 5000, 20000} {
		_, _ = random.Read(ours[:size])
		clear(theirs)
		want, imm := bytes.Clone(ours[:size]), uint32(0x01020300+round)
		source := rdma.Send{SGEs: []rdma.SGE{a.mr.SGE(0, size/3), a.mr.SGE(0, 0), a.mr.SGE(size/3, size-size/3)}, Imm: imm}
		if size <= 32 {
			source.SGEs, source.Inline = nil, want
		}
		b.receive(1, b.mr.SGE(0, size/2), b.mr.SGE(0, 0), b.mr.SGE(size/2, size))
		b.receive(2)
		send, write := source, source
		send.Op, send.Flags = rdma.OpSendImm, rdma.Unsignaled
		write.ID, write.Op, write.Remote = 3, rdma.OpWriteImm, b.mr.Remote().Add(30000)
		a.post(send, write, rdma.Send{ID: 4, Op: rdma.OpRead, Flags: rdma.Fence, Remote: write.Remote, SGEs: []rdma.SGE{a.mr.SGE(30000, size)}})
		a.expect(3, rdma.OK)
		a.expect(4, rdma.OK)
		for i, op := range []rdma.Op{rdma.OpReceiveImm, rdma.OpReceiveWriteImm} {
			if c := b.expect(uint64(i+1), rdma.OK); c.Op != op || c.Imm != imm || int(c.Len) != size {
				a.Fatalf("%d bytes arrived as %+v", size, c)
			}
		}
		if !bytes.Equal(theirs[:size], want) || !bytes.Equal(theirs[30000:][:size], want) || !bytes.Equal(ours[30000:][:size], want) {
			a.Fatalf("%d bytes did not arrive intact", size)
		}
		word := b.mr.Remote().Add(60000)
		got := [3]uint64{
			a.atomic(rdma.OpFetchAdd, word, rdma.Atomic{Add: 0x1122}),
			a.atomic(rdma.OpCompareSwap, word, rdma.Atomic{Compare: 0x1122, Swap: 0x334455}), b.word(60000),
		}
		if got != [3]uint64{0, 0x1122, 0x334455} {
			a.Fatalf("the word went through %#x", got)
		}
	}
}

func TestMLX5Verbs(t *testing.T) {
	for name, config := range map[string]mlx5model.Config{
		"cx5": {Profile: "cx5"}, "ro-only": {Profile: "ro-only"}, "plain atomics": withAtomics(prm.AtomicCompareSwap | prm.AtomicFetchAdd),
	} {
		t.Run(name, func(t *testing.T) {
			here, there := joinedMLX5Hosts(t, config)
			runSuite(t, here.open(t, 1, ""), there.open(t, 2, ""))
		})
	}
}

func TestMLX5KeepsItsOwnTrafficInside(t *testing.T) {
	h := newMLX5Host(t, mlx5model.Config{})
	checkTraffic(connectMLX5Ends(t, h.open(t, 1, ""), h.open(t, 1, "")))
	if sent := h.model.Sent(); len(sent) > 0 {
		t.Errorf("%d frames reached the wire", len(sent))
	}
}

func TestMLX5NextHop(t *testing.T) {
	here, there := joinedMLX5Hosts(t, mlx5model.Config{})
	here.model.SetPeer(func(frame []byte) {
		if packet.Ethernet(frame).Type() != packet.EtherTypeIPv4 {
			t.Errorf("sent %x", frame)
		}
		there.model.Inject(frame)
	})
	checkTraffic(connectMLX5Ends(t, here.open(t, 1, ",arp=0,next_hop="+there.model.MAC().String()), there.open(t, 2, ",next_hop="+here.model.MAC().String())))
}

func TestMLX5KeysBelongToTheirDomain(t *testing.T) {
	h := newMLX5Host(t, mlx5model.Config{})
	d := h.open(t, 1, "")
	a, b := connectMLX5Ends(t, d, d)
	b.receive(3, b.mr.SGE(0, 8))
	write := rdma.Send{ID: 1, Op: rdma.OpWrite, Inline: []byte{1}, Remote: a.mr.Remote()}
	a.post(write, rdma.Send{ID: 2, Flags: rdma.Unsignaled})
	a.expect(1, rdma.RemoteAccess)
	a.expect(2, rdma.Flushed)
	b.expect(3, rdma.Flushed)
	if a.word(0) != 0 {
		t.Error("the write went through")
	}
}

func TestMLX5AdapterFailureEndsRequests(t *testing.T) {
	m, err := mlx5model.New(mlx5model.Config{RoCE: true})
	vt.Check(t, err)
	rt, slot := sim.Start(t, m)
	mlx5.Tune(rt, mlx5.Tuning{HealthPeriod: 5 * time.Millisecond})
	d := mlx5Host{m, rt, slot.Address()}.open(t, 1, "")
	a, b := connectMLX5Ends(t, d, d)
	m.FailHealth(1)
	a.post(rdma.Send{ID: 1, Flags: rdma.Unsignaled}, rdma.Send{ID: 2})
	b.receive(3)
	a.expect(1, rdma.DeviceError)
	a.expect(2, rdma.DeviceError)
	b.expect(3, rdma.DeviceError)
	if _, err := a.qp.PostSend([]rdma.Send{{}}); !errors.Is(err, rdma.ErrFailed) {
		t.Errorf("posting gave %v", err)
	}
	vt.Check(t, d.Close())
}

func TestMLX5Refusals(t *testing.T) {
	h := newMLX5Host(t, mlx5model.Config{})
	open := func(h mlx5Host, keys, addr string) error {
		_, err := rdma.Open(h.rt, h.address+keys, rdma.Config{Addr: netip.MustParseAddr(addr)})
		return err
	}
	ipv6 := open(h, "", "2001:db8::1")
	e := newMLX5End(t, h.open(t, 1, ",arp=0"))
	cq, err := e.qp.PD().Device().NewCQ(rdma.CQConfig{Depth: 1 << 15})
	vt.Check(t, err)
	_, tooBig := e.qp.PD().NewQP(rdma.QPConfig{SendCQ: cq, SendDepth: 1 << 14, SendSGEs: 30})
	noRoCE := newMLX5Host(t, mlx5model.Config{Adjust: func(c mlx5model.Capabilities) { prm.CapRoCE.Set(c.Page(prm.CapTypeGeneral), false) }})
	for want, err := range map[string]error{
		"unicast IPv4":                ipv6,
		"already open as 192.0.2.1":   open(h, ",arp=0", "192.0.2.9"),
		"with arp=false":              open(h, "", "192.0.2.1"),
		"next_hop":                    open(h, ",next_hop=router", "192.0.2.1"),
		"give next_hop":               e.qp.Connect(rdma.Endpoint{Addr: netip.MustParseAddr("192.0.2.2"), QPN: 9}),
		"holds 4096 requests":         tooBig,
		"and enable RoCE in firmware": open(noRoCE, "", "192.0.2.1"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMLX5FailedCommandsLeakNothing(t *testing.T) {
	for n := 1; ; n++ {
		var struck prm.Opcode
		if t.Run("", func(t *testing.T) {
			h := newMLX5Host(t, mlx5model.Config{})
			hold, err := mlx5.Open(h.rt, h.address, mlx5.ClassNone)
			vt.Check(t, err)
			defer func() { vt.Check(t, hold.Close()) }()
			finish := h.model.FailCommand(mlx5model.CommandFault{Nth: n, Status: prm.StatusNoResources})
			d, err := rdma.Open(h.rt, h.address, rdma.Config{})
			if struck = finish(); (err != nil) != (struck != 0) {
				t.Errorf("failing %v gave %v", struck, err)
			}
			if err == nil {
				vt.Check(t, d.Close())
			}
			if left := h.model.Objects(mlx5model.Mkey, mlx5model.CQ, mlx5model.SQ, mlx5model.RQ, mlx5model.TIR, mlx5model.TIS, mlx5model.Umem, mlx5model.TransportDomain); len(left) > 0 {
				t.Errorf("failing %v left %d objects", struck, len(left))
			}
		}); struck == 0 {
			if n < 15 {
				t.Errorf("opening took only %d commands", n)
			}
			return
		}
	}
}

func TestMLX5RegistersHeapMemory(t *testing.T) {
	d := newMLX5Host(t, mlx5model.Config{}).open(t, 1, "")
	a, b := connectMLX5Ends(t, d, d)
	memory := make([]byte, 10000)
	first, err := a.qp.PD().Register(memory[:5000], rdma.MRConfig{Access: rdma.LocalWrite})
	vt.Check(t, err)
	second, err := a.qp.PD().Register(memory[4999:], rdma.MRConfig{Access: rdma.LocalWrite})
	vt.Check(t, err)
	vt.Check(t, first.Close())
	copy(b.mr.Bytes(), "shared page")
	a.post(rdma.Send{Op: rdma.OpRead, SGEs: []rdma.SGE{second.SGE(0, 11)}, Remote: b.mr.Remote()})
	a.expect(0, rdma.OK)
	if vt.Check(t, second.Close()); string(memory[4999:][:11]) != "shared page" {
		t.Errorf("read %q", memory[4999:][:11])
	}
}

func TestMLX5ARP(t *testing.T) {
	t.Parallel()
	here, there := joinedMLX5Hosts(t, mlx5model.Config{})
	from, to := here.open(t, 1, ""), there.open(t, 2, "")
	for _, size := range []int{14, 20, 1500} { // no ARP packet is such
		frame := make([]byte, size)
		packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: there.model.MAC(), Type: packet.EtherTypeARP})
		there.model.Inject(frame)
	}
	for range 70 { // past the end of the rings
		a, b := connectMLX5Ends(t, from, to)
		vt.Check(t, errors.Join(a.cq.Close(), b.cq.Close()))
	}
	err := newMLX5End(t, from).qp.Connect(rdma.Endpoint{Addr: netip.MustParseAddr("192.0.2.3"), QPN: 9})
	if err == nil || !strings.Contains(err.Error(), "192.0.2.3 does not answer ARP") {
		t.Errorf("got %v", err)
	}
}

// A peer that writes data and then a flag needs the two to land in that order.
func TestMLX5MemoryIsStrictUnlessAsked(t *testing.T) {
	for profile, forced := range map[string]bool{"bf3": false, "ro-only": true} {
		h := newMLX5Host(t, mlx5model.Config{Profile: profile})
		mlx5.Tune(h.rt, mlx5.Tuning{CPU: new(cpu.Info)})
		pd, err := h.open(t, 1, "").NewPD()
		vt.Check(t, err)
		for access, asked := range map[rdma.Access]bool{rdma.FullAccess: false, rdma.RemoteRead | rdma.RelaxedOrdering: true} {
			_, err := pd.Alloc(4096, rdma.MRConfig{Access: access})
			vt.Check(t, err)
			keys := h.model.Objects(mlx5model.Mkey)
			mkc, want := keys[len(keys)-1].Context, forced || asked
			if prm.MkcRelaxedOrderingWrite.Get(mkc) != want || prm.MkcRelaxedOrderingRead.Get(mkc) != want || prm.MkcLocalWrite.Get(mkc) == asked {
				t.Errorf("%s, access %#x: want relaxed to be %v in %x", profile, access, want, mkc)
			}
		}
	}
}

func TestMLX5NeverTakesAnEthernetPortsARP(t *testing.T) {
	h := newMLX5Host(t, mlx5model.Config{})
	d := h.open(t, 1, "")
	_, err := mlx5.Open(h.rt, h.address, mlx5.ClassEth)
	testenv.WantError(t, err, "arp=0")
	vt.Check(t, d.Close())
	eth, err := mlx5.Open(h.rt, h.address, mlx5.ClassEth)
	vt.Check(t, err)
	_, err = rdma.Open(h.rt, h.address+",class=rdma", rdma.Config{})
	testenv.WantError(t, err, "arp=0")
	vt.Check(t, errors.Join(h.open(t, 1, ",arp=0").Close(), eth.Close()))
}

package uverbs_test

import (
	"net/netip"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	u "github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// mapInfo is rxe's mminfo: where to map a ring.
type mapInfo struct {
	Offset uint64
	Size   uint32
	_      uint32
}

// TestSoftRoCE sends every command to a real kernel.
func TestSoftRoCE(t *testing.T) {
	if !guest.Inside() {
		testenv.Program(t, "rdma", "iproute2")
		guest.Test(t, guest.Config{HostUsr: true, Modules: []string{"dummy", "crc32_generic", "ib_uverbs", "rdma_rxe"}}, `
			ip link add lab0 type dummy
			ip address add 192.0.2.1/24 dev lab0
			ip link set lo up
			ip link set lab0 up
			rdma link add rxe0 type rxe netdev lab0`)
		return
	}
	device, err := u.Find(host.Linux{}, "lab0")
	if want := (u.Device{Name: "rxe0", Node: "/dev/infiniband/uverbs0", ABI: 2, Netdev: "lab0"}); device != want {
		t.Fatalf("found %+v, %v; want %+v", device, err, want)
	}
	c, err := u.Open(host.Linux{}, device, rdmaabi.DriverRXE, u.Private{})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, c.Close()) }()
	if attr, err := c.QueryDevice(); attr.PortCount != 1 || attr.MaxQP == 0 || c.Vectors == 0 {
		t.Errorf("the device is %+v with %d vectors, %v", attr, c.Vectors, err)
	}
	if port, err := c.QueryPort(1); port.State != u.PortActive || port.LinkLayer != u.LinkLayerEthernet || port.ActiveMTU.Bytes() != 1024 {
		t.Errorf("the port is %+v, %v", port, err)
	}
	var gid u.GIDEntry
	testenv.Eventually(t, "the IPv4 GID", func() bool {
		gid, err = c.QueryGID(1, 1)
		return err == nil
	})
	if netip.AddrFrom16(gid.GID).Unmap().String() != "192.0.2.1" || gid.Type != u.GIDTypeRoCEv2 {
		t.Errorf("GID 1 is %+v", gid)
	}

	pd, err := c.AllocPD(u.Private{})
	testenv.Must(t, err)
	memory, err := unix.Mmap(-1, 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	testenv.Must(t, err)
	mr, err := c.RegMR(pd, memory, u.Address(memory), u.AccessLocalWrite|u.AccessRelaxedOrdering, u.Private{})
	testenv.Must(t, err, unix.Munmap(memory))
	_, err = c.RegMR(pd, u.Memory(4096, 4096), 4096, u.AccessLocalWrite, u.Private{})
	wantError(t, err, unix.EFAULT, "must be mapped")
	ah, err := c.CreateAH(pd, u.AHAttr{GID: gid.GID, SourceGID: 1, HopLimit: 64, Global: true, Port: 1}, u.Private{Out: make([]byte, 8)})
	testenv.Must(t, err)
	private := u.Private{Out: u.Blank[mapInfo]()}
	cq, err := c.CreateCQ(16, 1, private)
	testenv.Must(t, err)
	info := u.Decode[mapInfo](private.Out)
	ring, err := c.Mmap(info.Offset, int(info.Size), unix.PROT_READ)
	testenv.Must(t, err)
	if mask := u.Decode[uint32](ring[4:]); mask != cq.Entries {
		t.Errorf("the ring's mask is %d, and the queue has %d entries", mask, cq.Entries)
	}
	qp, err := c.CreateQP(u.CreateQP{
		PD: pd, SendCQ: cq.Handle, RecvCQ: cq.Handle, Type: u.QPTypeRC, Caps: u.QPCaps{SendWR: 4, RecvWR: 4, SendSGE: 1, RecvSGE: 1},
	}, u.Private{Out: u.Blank[[2]mapInfo]()})
	testenv.Must(t, err)
	connectToItself(t, c, qp, gid)
	doorbell := c.Doorbell(qp.Handle)
	if n := testing.AllocsPerRun(20, func() { err = doorbell.Do() }); n != 0 || err != nil {
		t.Errorf("a doorbell made %v allocations, %v", n, err)
	}
	wantError(t, c.DeallocPD(pd), unix.EBUSY, "rxe0")
	testenv.Must(t, c.DestroyQP(qp.Handle), c.Munmap(ring), c.DestroyCQ(cq.Handle), c.DestroyAH(ah), c.DeregMR(mr.Handle), c.DeallocPD(pd))

	testenv.Must(t, exec.Command("ip", "link", "set", "lab0", "down").Run())
	testenv.Eventually(t, "the port's event", func() bool {
		event, _, err := c.NextEvent()
		testenv.Must(t, err)
		return event == u.AsyncEvent{Element: 1, Type: u.EventPortError}
	})
}

func connectToItself(t *testing.T, c *u.Context, qp u.QP, gid u.GIDEntry) {
	t.Helper()
	request := u.ModifyQP{
		QP: qp.Handle, Port: 1, DestQPN: qp.Number, PathMTU: 3, MaxRdAtomic: 1, MaxDestRdAtomic: 1, Timeout: 14, RetryCount: 7,
		Dest: u.QPDest{GID: gid.GID, SourceGID: 1, HopLimit: 64, Global: true, Port: 1},
	}
	for step, mask := range []u.QPMask{
		u.MaskPKeyIndex | u.MaskPort | u.MaskAccess,
		u.MaskDest | u.MaskPathMTU | u.MaskDestQPN | u.MaskRecvPSN | u.MaskMaxDestRdAtomic | u.MaskMinRNRTimer,
		u.MaskTimeout | u.MaskRetryCount | u.MaskRNRRetry | u.MaskSendPSN | u.MaskMaxRdAtomic,
	} {
		request.State, request.Mask = u.QPInit+u.QPState(step), u.MaskState|mask
		testenv.Must(t, c.ModifyQP(request, u.Private{Out: make([]byte, step%2*8)})) // in both forms
	}
}

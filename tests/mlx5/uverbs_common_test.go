package mlx5_test

import (
	"errors"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func init() {
	overUverbs("ordering", func(g *uverbsGuest) { g.checkOrdering(false) })
	overUverbs("ordering on Haswell", func(g *uverbsGuest) { g.checkOrdering(true) })
	overUverbs("queue pair", (*uverbsGuest).checkQueuePair)
	overUverbs("virtio doorbell", (*uverbsGuest).checkVirtioDoorbell)
	overUverbs("refusal", (*uverbsGuest).checkRefusal)
	overUverbs("remedies", (*uverbsGuest).checkRemedies)
	overUverbs("removal", (*uverbsGuest).checkRemoval)
}

// relaxedByPCIe reads the bit of Device Control without which Linux 6.1 leaves a
// registration's reads in order. Linux 6.12 goes by pci_relaxed_ordered_read too.
func (g *uverbsGuest) relaxedByPCIe() bool {
	file, err := os.ReadFile("/sys/bus/pci/devices/" + g.address + "/config")
	g.must(err)
	const firstCapability, deviceControl, enableRelaxed = 0x34, 8, 0x10
	for at := int(file[firstCapability]); at != 0; at = int(file[at+1]) {
		if pci.CapabilityID(file[at]) == pci.CapExpress {
			return file[at+deviceControl]&enableRelaxed != 0
		}
	}
	return false
}

// checkOrdering expects bf3's capabilities: all relaxations, and none forced.
func (g *uverbsGuest) checkOrdering(haswell bool) {
	mlx5.Tune(g.rt, mlx5.Tuning{CPU: &cpu.Info{HaswellBroadwell: haswell}})
	d, memory := g.open(mlx5.ClassNone), g.memory(8192)
	keep := func(key *mlx5.Key, err error) *mlx5.Key {
		g.Helper()
		g.keep(key, err)
		return key
	}
	mr := keep(d.Register(memory, mlx5.LocalWrite, mlx5.AfterCompletion))
	entries := []mlx5.Entry{{Key: mr.Value, Addr: mr.Addr, Len: 4096}}
	for _, c := range []struct {
		site        string
		key         *mlx5.Key
		write, read bool
	}{
		{"registration", mr, !haswell, !haswell && (g.kernel != "6.1" || g.relaxedByPCIe())},
		{"strict registration", keep(d.Register(memory, mlx5.LocalWrite, mlx5.Strict)), false, false},
		{"direct key", keep(d.NewDirectKey(memory, mlx5.LocalWrite, mlx5.AfterCompletion)), !haswell, !haswell},
		{"engine's direct key", keep(d.NewDirectKey(memory, 0, mlx5.Strict)), false, false},
		{"wrapped key", keep(d.NewWrappedKey(memory, mlx5.LocalWrite)), false, false},
		{"KLM key", keep(d.NewIndirectKey(mlx5.IndirectKey{Entries: entries})), false, false},
		{"KSM key", keep(d.NewIndirectKey(mlx5.IndirectKey{Entries: entries, EntrySize: 4096})), false, false},
	} {
		mkc := g.context(mlx5model.Mkey, c.key.Value>>8)
		if mkc == nil || prm.MkcLen.Get(mkc) != c.key.Len || prm.MkcVariant.Get(mkc) != c.key.Value&0xff {
			g.Fatalf("the %s, %+v, is %x in the model", c.site, c.key, mkc)
		}
		write, read, afterWrite := prm.MkcRelaxedOrderingWrite.Get(mkc), prm.MkcRelaxedOrderingRead.Get(mkc), prm.MkcOrderReadAfterWrite.Get(mkc)
		if write != c.write || read != c.read || afterWrite != prm.ReadAfterWriteStrong {
			g.Errorf("the %s has write %v, read %v, read-after-write %d; want %v, %v, 0", c.site, write, read, afterWrite, c.write, c.read)
		}
	}
}

// checkQueuePair changes a key with a work request, and waits for the event.
func (g *uverbsGuest) checkQueuePair() {
	d := g.open(mlx5.ClassNone)
	uar, err := d.NewUAR()
	g.keep(uar, err)
	cq, err := d.NewCQ(mlx5.CQConfig{Entries: 8, UAR: uar, Events: true})
	g.keep(cq, err)
	qp, err := d.NewQP(mlx5.QPConfig{SendBlocks: 8, SendCQ: cq, UAR: uar})
	g.keep(qp, err)
	g.must(qp.ConnectLoopback(qp.Number()))
	if state, err := qp.State(); state != prm.QPStateRTS {
		g.Errorf("the queue pair is in state %d, %v", state, err)
	}

	wrapped, err := d.NewWrappedKey(g.memory(4096), mlx5.LocalWrite)
	g.keep(wrapped, err)
	null, err := d.NullKey()
	g.must(err)
	key, err := d.NewIndirectKey(mlx5.IndirectKey{Capacity: 2, Access: mlx5.LocalWrite})
	g.keep(key, err)

	cq.Arm()
	qp.Send.PostUMR(key.Value, []mlx5.Entry{{Key: null, Len: 100}, {Key: wrapped.Value, Addr: wrapped.Addr, Len: 4096}}, nil, prm.CtrlCompletion)
	qp.Send.Ring()
	testenv.Eventually(g, "the completion's event", cq.TakeEvent)
	if c := cq.Next(); c == nil || c.Failed() {
		g.Fatalf("the completion is %+v", c)
	}
	if length := prm.MkcLen.Get(g.context(mlx5model.Mkey, key.Value>>8)); length != 100+4096 {
		g.Errorf("the key has %d bytes", length)
	}
}

func (g *uverbsGuest) checkVirtioDoorbell() {
	d := g.open(mlx5.ClassVDPA)
	first, err := d.NewVAR()
	g.keep(first, err)
	second, err := d.NewVAR()
	g.keep(second, err)
	if first.Number() == second.Number() {
		g.Errorf("both doorbells have number %d", first.Number())
	}
}

func (g *uverbsGuest) checkRefusal() {
	in := prm.CreateTISIn.Command(prm.OpCreateTIS, 0)
	prm.TiscTransportDomain.Set(prm.CreateTISContext.In(in), 0xfffff)
	_, err := g.open(mlx5.ClassNone).Create(in, nil)
	refusal, ok := errors.AsType[*mlx5.CommandError](err)
	if !ok || refusal.Command != prm.OpCreateTIS || refusal.Status != prm.StatusBadResource || refusal.Syndrome == 0 {
		g.Errorf("a TIS in no domain: %v", err)
	}
	if refusals := g.refusals(); len(refusals) != 1 {
		g.Errorf("the model refused %q", refusals)
	}
}

// without runs f on a thread that lacks a capability.
func (g *uverbsGuest) without(capability int, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	g.must(unix.Capget(&header, &sets[0]))
	fewer := sets
	fewer[0].Effective &^= 1 << capability
	g.must(unix.Capset(&header, &fewer[0]))
	defer func() { g.must(unix.Capset(&header, &sets[0])) }()
	return f()
}

func (g *uverbsGuest) checkRemedies() {
	d, memory := g.open(mlx5.ClassNone), g.memory(1<<20)
	var limit unix.Rlimit
	g.must(unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit), unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 1 << 16, Max: limit.Max}))
	err := g.without(unix.CAP_IPC_LOCK, func() error {
		_, err := d.Register(memory, mlx5.LocalWrite, mlx5.Strict)
		return err
	})
	g.must(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit))
	if err == nil || !strings.Contains(err.Error(), "ulimit -l") {
		g.Errorf("registering past the limit: %v", err)
	}

	domain, err := d.NewTransportDomain()
	g.keep(domain, err)
	err = g.without(unix.CAP_NET_RAW, func() error {
		_, err := d.AddRule(mlx5.Rule{TIR: domain}) // Linux looks at the privilege first
		return err
	})
	if err == nil || !strings.Contains(err.Error(), "CAP_NET_RAW") {
		g.Errorf("steering without the privilege: %v", err)
	}
}

// checkRemoval takes mlx5_ib away from an open device, and then gives it back.
func (g *uverbsGuest) checkRemoval() {
	drive := func(action string) {
		g.must(os.WriteFile("/sys/bus/auxiliary/drivers/mlx5_ib.rdma/"+action, []byte("mlx5_core.rdma.0"), 0))
	}
	d := g.open(mlx5.ClassNone)
	uar, err := d.NewUAR()
	g.must(err)
	cq, err := d.NewCQ(mlx5.CQConfig{Entries: 8, UAR: uar, Events: true})
	g.must(err)
	drive("unbind")
	defer drive("bind")
	testenv.Eventually(g, "the wake-up", cq.TakeEvent)
	cq.Arm() // on a page that the kernel has replaced
	if _, err := d.NewUAR(); !errors.Is(err, mlx5.ErrFailed) || !errors.Is(d.Err(), mlx5.ErrFailed) {
		g.Errorf("a command gave %v, and the device says %v", err, d.Err())
	}
	g.must(cq.Close(), uar.Close(), d.Close())
	if _, err := mlx5.Open(g.rt, g.address, mlx5.ClassNone); err == nil || !strings.Contains(err.Error(), "modprobe") {
		g.Errorf("opening without mlx5_ib: %v", err)
	}
}

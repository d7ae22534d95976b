package mlx5_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/cpu"
	abi "github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func (k *scriptedIB) wantError(err, target error, text string) {
	k.t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		k.t.Errorf("got %v, want %v with %q", err, target, text)
	}
}

func (k *scriptedIB) wantInput(method uverbs.Method, id uverbs.AttrID, want []byte) {
	k.t.Helper()
	if got := k.inputs[method][id]; !bytes.Equal(got, want) {
		k.t.Errorf("attribute %#x of method %#x is %x, want %x", id, method, got, want)
	}
}

// makeEverything opens the function and makes one of each thing, stopping at an error.
func (k *scriptedIB) makeEverything(memory []byte) (all mlx5.Closers, err error) {
	keep := func(c io.Closer, failure error) bool {
		if err = failure; err == nil {
			all.Push(c)
		}
		return err == nil
	}
	d, err := mlx5.Open(k.rt, k.address, mlx5.ClassNone)
	if !keep(d, err) {
		return all, err
	}
	uar, err := d.NewUAR()
	if !keep(uar, err) {
		return all, err
	}
	tir, err := d.Create(prm.In.Command(prm.OpCreateTIR, 0), nil)
	_ = keep(tir, err) &&
		keep(d.AddRule(mlx5.Rule{TIR: tir})) &&
		keep(d.NewVAR()) &&
		keep(d.NewCQ(mlx5.CQConfig{Entries: 4, UAR: uar, Events: true})) &&
		keep(d.Subscribe(nil, prm.EventPortChange)) &&
		keep(d.NewWrappedKey(memory, mlx5.LocalWrite)) &&
		keep(d.NewDirectKey(memory, 0, mlx5.Strict))
	return all, err
}

func TestUverbsFailuresLeakNothing(t *testing.T) {
	k := newScriptedIB(t)
	memory := k.memory()
	for n := 1; ; n++ {
		finish := k.host.FailCall(n, unix.ENOSPC)
		all, err := k.makeEverything(memory)
		call := finish()
		k.must(all.Close())
		if leaks := k.host.Leaks(); leaks != nil || k.abandoned != 0 {
			t.Fatalf("after failing call %d, %s: %d objects were left, and %q", n, call, k.abandoned, leaks)
		}
		if call == "" {
			k.must(err)
			if n < 25 {
				t.Errorf("only %d calls were made", n)
			}
			return
		}
		// Some files of sysfs are optional.
		if !errors.Is(err, unix.ENOSPC) && (err != nil || !strings.Contains(call, "/sys/")) {
			t.Errorf("failing call %d, %s, gave %v", n, call, err)
		}
	}
}

func TestUverbsCloseEndsTheContext(t *testing.T) {
	k := newScriptedIB(t)
	all, err := k.makeEverything(k.memory())
	k.must(err)
	k.wantError(all[0].Close(), unix.EBUSY, "protection domain")
	if leaks := k.host.Leaks(); leaks != nil || k.abandoned == 0 {
		t.Errorf("the kernel took back %d objects, and still has %q", k.abandoned, leaks)
	}
	k.must(all.Close())
}

func TestUverbsOrderingFlag(t *testing.T) {
	k := newScriptedIB(t)
	memory := k.memory()
	for inputs := range 64 {
		bit := func(n int) bool { return inputs>>n&1 != 0 }
		write, relaxedOnly, haswell := bit(0), bit(4), bit(5)
		for n, flag := range []prm.Flag{
			prm.CapRelaxedOrderingWrite, prm.CapRelaxedOrderingRead, prm.CapPCIRelaxedOrderedRead,
			prm.CapMkcOrderReadAfterWrite, prm.CapMkcOrderWriteAfterWriteROOnly,
		} {
			flag.Set(k.general, bit(n))
		}
		mlx5.Tune(k.rt, mlx5.Tuning{CPU: &cpu.Info{HaswellBroadwell: haswell}})
		d, err := mlx5.Open(k.rt, k.address, mlx5.ClassNone)
		if relaxedOnly && !write {
			k.wantError(err, nil, "relaxed")
			continue
		}
		k.must(err)
		for use, relaxed := range map[mlx5.KeyUse]bool{mlx5.Strict: relaxedOnly, mlx5.AfterCompletion: relaxedOnly || !haswell} {
			want := uverbs.AccessLocalWrite
			if relaxed {
				want |= uverbs.AccessRelaxedOrdering
			}
			key, err := d.Register(memory, mlx5.LocalWrite, use)
			k.must(err)
			if k.mr.Access != want {
				t.Errorf("inputs %06b, use %d: access is %#x, want %#x", inputs, use, k.mr.Access, want)
			}
			k.must(key.Close())
		}
		k.must(d.Close())
	}
}

func TestUverbsEncodings(t *testing.T) {
	k := newScriptedIB(t)
	memory, d := k.memory(), k.open()
	var all mlx5.Closers
	defer func() { k.must(all.Close()) }()
	keep := func(c io.Closer, err error) {
		t.Helper()
		k.must(err)
		all.Push(c)
	}
	if request := uverbs.Decode[abi.ContextRequest](k.inputs[uverbs.MethodGetContext][uverbs.AttrDriverIn]); request.Flags != abi.ContextDevX {
		t.Errorf("the context was asked for with %+v", request)
	}
	if key, err := d.NullKey(); key != scriptedDumpFill || d.PD() != scriptedNumber || d.Firmware() != "22.39.1002" {
		t.Errorf("null key %#x (%v), PD %#x, firmware %q", key, err, d.PD(), d.Firmware())
	}

	keep(d.RegisterAt(memory, 1<<40, mlx5.RemoteWrite|mlx5.RemoteRead|mlx5.RemoteAtomic, mlx5.Strict))
	if want := (uverbs.RegMR{Start: mlx5.AddressOf(memory), Length: uint64(len(memory)), IOVA: 1 << 40, Access: 0xf}); k.mr != want {
		t.Errorf("registered %+v, want %+v", k.mr, want)
	}
	keep(d.RegisterUmem(memory[:100], mlx5.RemoteAtomic))
	k.wantInput(abi.RegUmem, abi.UmemAddress, uverbs.Encode(mlx5.AddressOf(memory)))
	k.wantInput(abi.RegUmem, abi.UmemLength, uverbs.Encode(uint64(100)))
	k.wantInput(abi.RegUmem, abi.UmemAccess, uverbs.Encode(uverbs.AccessLocalWrite))
	k.wantInput(abi.RegUmem, abi.UmemPageSizes, uverbs.Encode(uint64(os.Getpagesize())))

	tir, err := d.Create(prm.In.Command(prm.OpCreateTIR, 0), nil)
	keep(tir, err)
	rule := mlx5.Rule{Priority: 3, Mask: prm.Match.New(), Value: prm.Match.New(), TIR: tir}
	prm.MatchEtherType.Set(rule.Mask, 0xffff)
	prm.MatchEtherType.Set(rule.Value, 0x86dd)
	keep(d.AddRule(rule))
	k.wantInput(abi.CreateMatcher, abi.MatcherMask, rule.Mask)
	k.wantInput(abi.CreateMatcher, abi.MatcherType, uverbs.Encode(uint16(3)))
	k.wantInput(abi.CreateMatcher, abi.MatcherCriteria, []byte{prm.CriteriaOuter})
	k.wantInput(abi.CreateFlow, abi.FlowValue, rule.Value)

	events, err := d.Subscribe(nil, prm.EventPortChange)
	keep(events, err)
	k.wantInput(abi.Subscribe, abi.SubscribeTypes, uverbs.Encode(uint16(prm.EventPortChange)))
	if !events.Take() {
		t.Error("the kernel was given another descriptor")
	}

	uar, err := d.NewUAR()
	keep(uar, err)
	uar.Ring(0x800, 0x0102030405060708)
	doorbell, err := d.NewVAR()
	keep(doorbell, err)
	doorbell.Kick(5)
	page, err := os.ReadFile(k.pages.Name())
	k.must(err)
	if !bytes.Equal(page[0x800:0x808], []byte{1, 2, 3, 4, 5, 6, 7, 8}) || uverbs.Decode[uint32](page) != 5 {
		t.Errorf("the UAR got %x and the VAR %x", page[0x800:0x808], page[:4])
	}
	keep(d.NewCQ(mlx5.CQConfig{Entries: 4, UAR: uar}))
	if eqn := prm.CqcEQN.Get(prm.CreateCQContext.In(k.inputs[abi.CreateObject][abi.ObjectIn])); eqn != scriptedEQN {
		t.Errorf("the CQ names event queue %d", eqn)
	}
}

// The kernel reuses handles at once, so a stale one would name another object.
func TestUverbsClosedObject(t *testing.T) {
	k := newScriptedIB(t)
	d := k.open()
	stale, err := d.NewTransportDomain()
	k.must(err)
	k.host.FailCall(1, unix.EBUSY)
	k.wantError(stale.Close(), unix.EBUSY, "ALLOC_TRANSPORT_DOMAIN")
	k.must(stale.Close())
	fresh, err := d.NewTransportDomain()
	k.must(err, stale.Close())
	k.wantError(stale.Modify(prm.In.New(), nil), os.ErrClosed, "")
	_, err = d.AddRule(mlx5.Rule{TIR: stale})
	k.wantError(err, os.ErrClosed, "")
	out := prm.Out.New()
	k.must(fresh.Query(prm.In.New(), out), fresh.Close())
	if got := prm.OutNumber.Get(out); got != fresh.Number() {
		t.Errorf("the query went to object %#x, not %#x", got, fresh.Number())
	}
}

func TestUverbsErrors(t *testing.T) {
	k := newScriptedIB(t)
	memory := k.memory()
	for _, c := range []struct {
		method uverbs.Method
		errno  unix.Errno
		text   string
	}{
		{uverbs.MethodGetContext, unix.EINVAL, "UCTX_EN"},
		{abi.RegUmem, unix.ENOMEM, "ulimit -l"},
		{abi.CreateFlow, unix.EPERM, "CAP_NET_RAW"},
		{abi.General, unix.ETIMEDOUT, mlx5.ErrTimeout.Error()},
		{abi.CreateObject, unix.EREMOTEIO, "CREATE_TIR (op_mod 0x0): status BAD_PARAM_ERR (0x3), syndrome 0xabcdef"},
	} {
		k.refuse = func(r *uverbs.Request) error {
			if r.Method != c.method {
				return nil
			}
			if c.errno == unix.EREMOTEIO {
				prm.OutStatus.Set(r.Out(abi.ObjectOut), uint32(prm.StatusBadParameter))
				prm.OutSyndrome.Set(r.Out(abi.ObjectOut), 0xabcdef)
			}
			return c.errno
		}
		all, err := k.makeEverything(memory)
		k.wantError(err, nil, c.text)
		if _, ok := errors.AsType[*mlx5.CommandError](err); ok != (c.errno == unix.EREMOTEIO) {
			t.Errorf("%v: being firmware's refusal is %v", err, ok)
		}
		k.must(all.Close())
	}
	k.host.SetFile(uverbs.VerbsClass+"/uverbs0/abi_version", "2\n")
	_, err := k.makeEverything(memory)
	k.wantError(err, nil, "ABI version 2")
	k.host.Delete(uverbs.VerbsClass)
	_, err = k.makeEverything(memory)
	k.wantError(err, nil, "modprobe -a ib_uverbs mlx5_ib")
}

func TestUverbsFatalEvent(t *testing.T) {
	k := newScriptedIB(t)
	all, err := k.makeEverything(k.memory())
	k.must(err)
	d := all[0].(*mlx5.Device)
	sleeper, err := d.Subscribe(nil, prm.EventPortChange)
	k.must(err)
	all.Push(sleeper)
	sleeper.Take() // the scripted kernel's event
	k.events.Raise(uverbs.AsyncEvent{Element: 1, Type: uverbs.EventPortError})
	k.refuse = func(*uverbs.Request) error { return unix.EIO }
	_, err = d.NewUAR()
	k.wantError(err, unix.EIO, "")
	k.must(d.Err())
	k.events.Raise(uverbs.AsyncEvent{Type: uverbs.EventDeviceFatal})
	testenv.Eventually(t, "the wake-up", sleeper.Take)
	k.wantError(d.Err(), mlx5.ErrFailed, "")
	_, err = d.NewUAR()
	k.wantError(err, mlx5.ErrFailed, "dmesg")
	k.must(all.Close())
}

func TestUverbsReadsThePort(t *testing.T) {
	k := newScriptedIB(t)
	port := k.open().Port()
	mac, macErr := port.MAC()
	mtu, _, mtuErr := port.MTU()
	link, linkErr := port.Link()
	k.must(macErr, mtuErr, linkErr)
	if mac != (packet.MAC{2, 0, 0, 0, 0, 1}) || mtu != 1500 || link != (mlx5.Link{Up: true, Mbps: 100000}) {
		t.Errorf("address %v, MTU %d, link %+v", mac, mtu, link)
	}
	k.host.SetFile("/sys/class/net/lab0/operstate", "down\n")
	if link, err := port.Link(); link.Up || err != nil {
		t.Errorf("the link is %+v, %v", link, err)
	}
	k.wantError(port.SetMTU(9000), errors.ErrUnsupported, "")
}

package uverbs_test

import (
	"bytes"
	"errors"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sim/uverbsmock"
	u "github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

var (
	adapter  = u.Device{Name: "hns_0", Node: "/dev/infiniband/uverbs0", ABI: 2, PCI: "0000:7d:00.0", Netdev: "lab0"}
	software = u.Device{Name: "rxe0", Node: "/dev/infiniband/uverbs1", ABI: 2, Netdev: "lab1"}
)

func wantError(t *testing.T, err, target error, text string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, target, text)
	}
}

func newHost(t *testing.T) *sim.Host {
	h := sim.New(sim.Config{})
	t.Cleanup(func() { testenv.Must(t, h.Close()) })
	return h
}

// open returns a context whose calls, after the first, go to serve.
func open(t *testing.T, serve func(*u.Request) error) (c *u.Context, events *uverbsmock.Events) {
	h := newHost(t)
	uverbsmock.Add(h, adapter, rdmaabi.DriverHNS, func(e *uverbsmock.Events) uverbsmock.Driver {
		events = e
		return uverbsmock.Driver{Serve: func(r *u.Request) error {
			if r.Method == u.MethodGetContext {
				return nil
			}
			return serve(r)
		}}
	})
	c, err := u.Open(h, adapter, rdmaabi.DriverHNS, u.Private{})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, c.Close()) })
	return c, events
}

func TestFind(t *testing.T) {
	h := newHost(t)
	_, err := u.Find(h, "rxe0")
	wantError(t, err, u.ErrNotFound, "modprobe")
	uverbsmock.Add(h, adapter, rdmaabi.DriverHNS, nil)
	uverbsmock.Add(h, software, rdmaabi.DriverRXE, nil)
	for name, want := range map[string]u.Device{"hns_0": adapter, "7D:00.0": adapter, "lab0": adapter, " rxe0\r\n": software, "lab1": software} {
		if got, err := u.Find(h, name); got != want || err != nil {
			t.Errorf("%q is %+v, %v; want %+v", name, got, err, want)
		}
	}
	for _, name := range []string{"", "mlx5_0", "7d:00.1", "../rxe0"} {
		_, err = u.Find(h, name)
		wantError(t, err, u.ErrNotFound, "hns_0 0000:7d:00.0")
	}
	h.SetFile(u.VerbsClass+"/abi_version", "7\n")
	_, err = u.Find(h, "rxe0")
	wantError(t, err, nil, "version 7")
}

func TestUplinkAmongRepresentors(t *testing.T) {
	h := newHost(t)
	uverbsmock.Add(h, u.Device{Name: "mlx5_0", Node: adapter.Node, ABI: 1}, rdmaabi.DriverMLX5, nil)
	h.SetLink(u.VerbsClass+"/uverbs0/device", "/sys/devices/lab")
	for name, port := range map[string]string{"a": "pf0vf0", "b": "p0", "c": "pf0vf1"} {
		h.SetFile("/sys/devices/lab/net/"+name+"/phys_port_name", port+"\n")
	}
	if d, err := u.Find(h, "mlx5_0"); d.Netdev != "b" || err != nil {
		t.Errorf("got %+v, %v; want interface b", d, err)
	}
}

func TestOpenFailures(t *testing.T) {
	h := newHost(t)
	_, err := u.Open(h, adapter, rdmaabi.DriverHNS, u.Private{})
	wantError(t, err, unix.ENOENT, "--device")
	uverbsmock.Add(h, adapter, rdmaabi.DriverHNS, func(*uverbsmock.Events) uverbsmock.Driver {
		return uverbsmock.Driver{Serve: func(*u.Request) error { return nil }}
	})
	_, err = u.Open(h, adapter, rdmaabi.DriverRXE, u.Private{})
	wantError(t, err, unix.EINVAL, "hns_0")
	for call, want := range []struct {
		errno unix.Errno
		text  string
	}{{unix.EACCES, "udev"}, {unix.EPROTONOSUPPORT, "5.10"}, {unix.EIO, "removed"}} {
		h.FailCall(call+1, want.errno)
		_, err = u.Open(h, adapter, rdmaabi.DriverHNS, u.Private{})
		wantError(t, err, want.errno, want.text)
	}
}

// Inputs change from inline to indirect above 8 bytes, and outputs never do.
func TestDriverDataOfEverySize(t *testing.T) {
	c, _ := open(t, func(r *u.Request) error {
		growStack(200)
		runtime.GC()
		copy(r.Out(u.AttrDriverOut), r.In(u.AttrDriverIn))
		copy(r.Out(u.AttrCoreOut), u.Encode(uint32(len(r.In(u.AttrDriverIn)))))
		return nil
	})
	for _, size := range []int{0, 1, 4, 8, 9, 64} {
		var in, out [64]byte // which would be on the stack, were they not pinned
		for i := range size {
			in[i] = byte(i + 1)
		}
		pd, err := c.AllocPD(u.Private{In: in[:size], Out: out[:size]})
		if int(pd) != size || err != nil || in != out {
			t.Errorf("%d bytes came back as %d, %x, %v", size, pd, out, err)
		}
	}
	_, err := c.AllocPD(u.Private{In: make([]byte, u.MaxAttr+1)})
	wantError(t, err, unix.E2BIG, "65535")
}

func growStack(depth int) byte {
	var frame [1024]byte
	if depth > 0 {
		frame[depth] = growStack(depth - 1)
	}
	return frame[depth/2]
}

func TestModifyQPForms(t *testing.T) {
	var command u.Command
	var request []byte
	c, _ := open(t, func(r *u.Request) error {
		command, request = r.Command(), bytes.Clone(r.In(u.AttrCoreIn))
		return nil
	})
	want := u.ModifyQP{QP: 3, Mask: u.MaskState, State: u.QPRTS, RNRRetry: 7}
	for _, form := range []struct {
		out, size int
		command   u.Command
	}{{0, 112, u.CmdModifyQP}, {8, 120, u.CmdModifyQPEx}} {
		testenv.Must(t, c.ModifyQP(want, u.Private{Out: make([]byte, form.out)}))
		if got := u.Decode[u.ModifyQP](request); command != form.command || len(request) != form.size || got != want {
			t.Errorf("got command %#x with %d bytes, %+v; want %+v", command, len(request), got, form)
		}
	}
}

func TestEvents(t *testing.T) {
	c, events := open(t, nil)
	want := u.AsyncEvent{Element: 1 << 40, Type: u.EventQPFatal}
	events.Raise(want)
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(c.EventFd()), Events: unix.POLLIN}}, 0); n != 1 {
		t.Errorf("the descriptor is not readable: %v", err)
	}
	if got, ok, err := c.NextEvent(); got != want || !ok || err != nil {
		t.Errorf("got %+v, %v, %v", got, ok, err)
	}
	if _, ok, err := c.NextEvent(); ok || err != nil {
		t.Errorf("a second event: %v, %v", ok, err)
	}
}

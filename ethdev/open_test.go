package ethdev_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func fakeDriver(name string) ethdev.Driver {
	return ethdev.Driver{Name: name, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		if err := args.Err(); err != nil {
			return nil, err
		}
		return ethdev.NewPort(rt, name, args.Name(), config, func(ethdev.Setup) (ethdev.Backend, error) {
			f := newFake()
			return f, nil
		})
	}}
}

func init() {
	ethdev.Register(fakeDriver("net_fake"))
	ethdev.Register(fakeDriver("net_fake_user"))
}

func TestOpenFindsTheDriver(t *testing.T) {
	h := newHost(t)
	config := ethdev.Config{Pool: h.pool}
	for device, want := range map[string]string{"net_fake0": "net_fake", "net_fake_user0": "net_fake_user", " NET_Fake_b ": "net_fake", "eth_fake": "net_fake"} {
		port, err := ethdev.Open(h.rt, device, config)
		if testenv.Must(t, err); port.Driver() != want {
			t.Errorf("%q is opened by %s", device, port.Driver())
		}
	}
	for device, want := range map[string]string{
		"net_fak0":      "net_fake net_fake_user",
		"net_fake0":     "net_fake0: a device of that name is already open",
		"net_fake1,a=1": `unknown key "a"; the known keys are: none`,
		"":              "must start with a name",
	} {
		_, err := ethdev.Open(h.rt, device, config)
		testenv.WantError(t, err, want)
	}
	if names := ethdev.Drivers(); !slices.IsSorted(names) || !slices.Contains(names, "net_fake") {
		t.Errorf("the drivers are %v", names)
	}
}

func TestMadeUpNamesAreUnique(t *testing.T) {
	h := newHost(t)
	_, err := ethdev.Open(h.rt, "net_fake1", ethdev.Config{Pool: h.pool})
	testenv.Must(t, err)
	if port := h.open(newFake(), ethdev.Config{}); port.ID() != 1 || port.Name() != "net_fake2" {
		t.Errorf("port %d is called %s", port.ID(), port.Name())
	}
	_, err = ethdev.Open(h.rt, "net_fake2", ethdev.Config{Pool: h.pool})
	testenv.WantError(t, err, "already open")
}

func TestRegisterRefuses(t *testing.T) {
	for _, d := range []ethdev.Driver{fakeDriver("net_fake"), fakeDriver(""), {Name: "net_other"}} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%q is registered", d.Name)
				}
			}()
			ethdev.Register(d)
		}()
	}
}

func TestOpenAll(t *testing.T) {
	h := newHost(t, "net_fake7", "net_fake3")
	ports, err := ethdev.OpenAll(h.rt, ethdev.Config{Pool: h.pool})
	if err != nil || len(ports) != 2 || ports[0].Name() != "net_fake7" || ports[1].ID() != 1 {
		t.Errorf("got %v and %v", ports, err)
	}
	h = newHost(t)
	_, err = ethdev.OpenAll(h.rt, ethdev.Config{Pool: h.pool})
	testenv.WantError(t, err, "no port is named")
	h = newHost(t, "net_fake0", "net_missing0")
	_, err = ethdev.OpenAll(h.rt, ethdev.Config{Pool: h.pool})
	testenv.WantError(t, err, "net_missing0: no such driver")
	_, err = ethdev.Open(h.rt, "net_fake0", ethdev.Config{Pool: h.pool}) // as it was closed again
	testenv.Must(t, err)
}

func TestFailedOpenLeavesNothing(t *testing.T) {
	h := newHost(t)
	for want, config := range map[string]ethdev.Config{
		"-1 receive":    {Queues: -1},
		"1025 transmit": {TxQueues: 1025},
		"power of two":  {Depth: 1000},
		"65536 desc":    {Depth: 65536},
	} {
		_, err := h.tryOpen(nil, config)
		testenv.WantError(t, err, want)
	}
	cause, pools := errors.New("unplugged"), len(mbuf.Pools(h.rt.Memory()))
	_, err := ethdev.NewPort(h.rt, "net_fake", "", ethdev.Config{}, func(ethdev.Setup) (ethdev.Backend, error) { return nil, cause })
	if len(mbuf.Pools(h.rt.Memory())) != pools {
		t.Error("the pool that was made for the port is still open")
	}
	if testenv.WantError(t, err, "net_fake0: unplugged"); !errors.Is(err, cause) {
		t.Error("the cause is lost")
	}
	f := newFake()
	_, err = h.tryOpen(f, ethdev.Config{MTU: 2000})
	if !errors.Is(err, errors.ErrUnsupported) || f.stops.Load() != 1 || f.closes.Load() != 1 {
		t.Errorf("got %v, with %d stops and %d closes", err, f.stops.Load(), f.closes.Load())
	}
	port := h.open(newFake(), ethdev.Config{Queues: 2, TxQueues: 3})
	if rx, tx := port.QueueCounts(); port.ID() != 0 || port.Name() != "net_fake0" || rx != 2 || tx != 3 {
		t.Errorf("the next port is %d, %s, with %d and %d queues", port.ID(), port.Name(), rx, tx)
	}
}

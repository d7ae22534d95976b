package ethdev_test

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// able is a fake with every optional ability.
type able struct {
	*fake
	promiscuous bool
	rss         ethdev.RSS
	missed      uint64
}

func newAble() *able {
	a := &able{fake: newFake(), rss: ethdev.RSS{Key: make([]byte, 4), Fields: 3, Table: make([]uint16, 8)}}
	a.info.RSSFields = 3
	return a
}

func (a *able) SetMTU(mtu int) error         { a.info.MTU = mtu; return nil }
func (a *able) SetMAC(mac packet.MAC) error  { a.info.MAC = mac; return nil }
func (a *able) SetPromiscuous(on bool) error { a.promiscuous = on; return nil }
func (a *able) RSS() ethdev.RSS              { return a.rss }
func (a *able) SetRSS(rss ethdev.RSS) error  { a.rss = rss; return nil }

func (a *able) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: a.missed}
}

var unicast = packet.MAC{2, 0, 0, 0, 0, 1}

func TestSettings(t *testing.T) {
	h, device := newHost(t), newAble()
	port := h.open(device, ethdev.Config{MTU: 9000, MAC: unicast})
	_, tx := h.lease(port, 0)
	testenv.WantError(t, port.SetMTU(67), "net_fake0: MTU 67: choose 68 to 9000")
	testenv.WantError(t, port.SetMTU(9001), "choose 68 to 9000")
	testenv.WantError(t, port.SetMAC(packet.MAC{}), "unicast")
	testenv.WantError(t, port.SetMAC(packet.MAC{1}), "unicast")
	testenv.Must(t, port.SetPromiscuous(true))
	if info := port.Info(); info.MTU != 9000 || info.MAC != unicast || !device.promiscuous {
		t.Errorf("the settings are %+v", info)
	}
	tx.Send(h.packets(9022, 9023))
	testenv.Must(t, port.SetMTU(100))
	tx.Send(h.packets(123, 122))
	if s := port.Stats(); s.TxBytes != 9022+122 || s.Drops[ethdev.TxTooLong] != 2 {
		t.Errorf("a leased queue does not follow the MTU: %+v", s)
	}
}

func TestSettersReportWhyNot(t *testing.T) {
	port := newHost(t).open(newFake(), ethdev.Config{})
	testenv.Must(t, errors.Join(port.SetMTU(1500), port.SetPromiscuous(true))) // both are so already
	for _, want := range []error{errors.ErrUnsupported, ethdev.ErrClosed} {
		_, readErr := port.RSS()
		for i, err := range []error{port.SetMTU(1400), port.SetMAC(unicast), port.SetRSS(ethdev.RSS{}), readErr} {
			if !errors.Is(err, want) {
				t.Errorf("call %d: got %v, want %v", i, err, want)
			}
		}
		testenv.Must(t, port.Close())
	}
}

func TestRSS(t *testing.T) {
	table := []uint16{2, 0, 1}
	port := newHost(t).open(newAble(), ethdev.Config{Queues: 3, RSS: &ethdev.RSS{Table: table}})
	key := []byte{1, 2, 3, 4}
	testenv.Must(t, port.SetRSS(ethdev.RSS{Key: key, Fields: 2}))
	key[0], table[0] = 0, 0
	for want, bad := range map[string]ethdev.RSS{
		"needs 4":          {Key: make([]byte, 5), Fields: 1},
		"Info.RSSFields":   {Fields: 4},
		"holds 8":          {Table: make([]uint16, 9)},
		"receive queue is": {Table: []uint16{0, 3}, Key: make([]byte, 4)},
	} {
		testenv.WantError(t, port.SetRSS(bad), want)
	}
	for range 2 {
		got, err := port.RSS()
		if want := (ethdev.RSS{Key: []byte{1, 2, 3, 4}, Fields: 2, Table: []uint16{2, 0, 1, 2, 0, 1, 2, 0}}); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v", got, err)
		}
		clear(got.Key)
		clear(got.Table)
	}
}

func TestWaitLink(t *testing.T) {
	device := newFake()
	port := newHost(t).open(device, ethdev.Config{})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err := port.WaitLink(ended)
	if testenv.WantError(t, err, "no cable"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	go device.up.Store(true)
	testenv.Must(t, port.WaitLink(t.Context()))
	device.up.Store(false)
	go port.Close()
	if err := port.WaitLink(t.Context()); !errors.Is(err, ethdev.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

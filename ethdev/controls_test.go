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

func TestABadFilterLeavesTheOld(t *testing.T) {
	port := newHost(t).restartable(ethdev.Config{Filter: &ethdev.Filter{VLANs: []uint16{9, 2, 9}}})
	for want, filter := range map[string]ethdev.Filter{
		"Multicast list": {Unicast: []packet.MAC{{1}}},
		"Unicast list":   {Multicast: []packet.MAC{{2}}},
		"VLAN 4096":      {VLANs: []uint16{4096}},
		"at most 4096":   {Unicast: make([]packet.MAC, ethdev.MaxFilterAddresses+1)},
	} {
		testenv.WantError(t, port.SetFilter(filter), want)
	}
	port.settingErr = errors.ErrUnsupported // it may be passing too little, which software cannot mend
	if err := port.SetPromiscuous(true); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a filter that the device refused gave %v", err)
	}
	if !reflect.DeepEqual(port.Filter(), ethdev.Filter{VLANs: []uint16{2, 9}}) || !reflect.DeepEqual(port.last().filter, ethdev.Filter{VLANs: []uint16{0, 2, 9}}) {
		t.Errorf("the port has the filter %+v, and its device %+v", port.Filter(), port.last().filter)
	}
}

func TestSoftwareDoesOnlyWhatTheDeviceCannot(t *testing.T) {
	h := newHost(t)
	port := h.restartable(ethdev.Config{Filter: &ethdev.Filter{}, Timestamps: true})
	rx, _ := h.lease(port.Port, 0)
	want := func(software ethdev.InSoftware, packets int) {
		t.Helper()
		if got := h.drain(rx, 2); port.InSoftware() != software || got != packets {
			t.Errorf("%d packets came with %+v in software, want %d with %+v", got, port.InSoftware(), packets, software)
		}
	}
	want(ethdev.InSoftware{Timestamps: true}, 2)
	port.last().info.Timestamps, port.last().info.MAC = true, packet.MAC{2}
	testenv.Must(t, port.SetFilter(ethdev.Filter{Unicast: []packet.MAC{{4}}}))
	want(ethdev.InSoftware{Filter: true}, 0) // a new pool's frames are all zeros
	testenv.Must(t, port.SetFilter(ethdev.Filter{}), port.SetLinkUp(false))
	want(ethdev.InSoftware{LinkDown: true}, 0)
	testenv.Must(t, port.SetLinkUp(true))
	want(ethdev.InSoftware{}, 2)
	wantStats(t, port.Stats(), ethdev.Stats{RxPackets: 4, RxBytes: 256, RxFiltered: 4, Drops: drops{ethdev.RxFilterDrop: 2, ethdev.RxLinkDown: 2}})
}

func TestASlowReaderOfLinkEventsGetsTheLast(t *testing.T) {
	h, device := newHost(t), newFake()
	var changed func()
	port, err := ethdev.NewPort(h.rt, "net_fake", "", ethdev.Config{Pool: h.pool}, func(s ethdev.Setup) (ethdev.Backend, error) {
		changed = s.Changed
		return device, nil
	})
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	slow, quick := port.LinkEvents(t.Context()), port.LinkEvents(ctx)
	device.up.Store(true)
	changed()
	if first, second := <-quick, <-quick; first.Reason != "no cable" || first.Up || !second.Up {
		t.Errorf("got %+v and %+v", first, second)
	}
	cancel()
	if link, open := <-quick; open {
		t.Errorf("got %+v after the context ended", link)
	}
	for range 100 {
		testenv.Must(t, port.SetLinkUp(false), port.SetLinkUp(true))
	}
	testenv.Must(t, port.Close())
	for _, events := range []<-chan ethdev.Link{slow, port.LinkEvents(t.Context())} {
		var last ethdev.Link
		for last = range events {
		}
		if last != port.Link() {
			t.Errorf("the last event is %+v, but the link is %+v", last, port.Link())
		}
	}
}

// unaware is a device whose driver has not yet heard that its MTU has changed.
type unaware struct {
	*fake
	actual int
}

func (u *unaware) SetMTU(mtu int) error {
	u.actual = mtu
	return nil
}

func TestSetMTUJustAfterAnOutsideChange(t *testing.T) {
	device := &unaware{fake: newFake(), actual: 9000}
	if testenv.Must(t, newHost(t).open(device, ethdev.Config{}).SetMTU(1500)); device.actual != 1500 {
		t.Errorf("the MTU is still %d", device.actual)
	}
}

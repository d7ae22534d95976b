package vdpa_test

import (
	"errors"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

// minimal has none of the optional interfaces, but claims their features.
type minimal struct{ vdpa.Backend }

func (minimal) Close() error { return nil }

func (minimal) Capabilities() vdpa.Capabilities {
	return vdpa.Capabilities{Features: uint64(virtio.Version1 | virtio.RingPacked | vhostuser.FeatureLogAll), MaxQueues: 3}
}

func TestMinimalBackend(t *testing.T) {
	rt, err := eal.Init(eal.Config{})
	testenv.Must(t, err)
	defer rt.Close()
	device, err := vdpa.NewDevice(rt, "vdpa_minimal", "vdpa_minimal0", vdpa.Config{Socket: testenv.SocketPath(t)}, func(vdpa.Setup) (vdpa.Backend, error) {
		return minimal{}, nil
	})
	testenv.Must(t, err)
	if c := device.Capabilities(); c.Features != uint64(virtio.Version1) || device.QueueCount() != 3 {
		t.Errorf("%d queues, with %+v", device.QueueCount(), c)
	}
	if _, err := device.Stats(); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without counters: %v", err)
	}
	if _, err := device.QueueStats(3); err == nil || errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a queue too many: %v", err)
	}
	testenv.Must(t, device.Close())
	if err := device.ResetStats(); !errors.Is(err, vdpa.ErrClosed) {
		t.Errorf("once closed: %v", err)
	}
}

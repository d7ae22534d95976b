package vfio_test

import (
	"errors"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/sim"
)

// The other tests build only where Open can succeed.
func TestArchitectureIsCheckedFirst(t *testing.T) {
	rt, err := eal.Init(eal.Config{Host: sim.New(sim.Config{})})
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	_, err = vfio.Open(rt, "03:00.0")
	if supported := barrier.HasDMA && barrier.HasMMIO; errors.Is(err, errors.ErrUnsupported) == supported {
		t.Errorf("supported is %v, but Open gave %v", supported, err)
	}
}

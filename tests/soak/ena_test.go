package soak

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/ena"
	"github.com/gopmd/gopmd/sim/enasim"
)

func openENA(t *testing.T) *lane {
	model, err := enasim.New(enasim.Config{MAC: packet.MAC([]byte(frameHeader)), Loopback: true})
	testenv.Must(t, err)
	l := openLooped(t, "ena", model, model)
	// The device asks for a reset in mid-flow. Only the frames that are on the cable may vanish.
	l.faults = append(l.faults, fault{"reset", func() uint64 {
		before := l.outer.DeviceCounters()["resets"]
		model.Fail(enasim.AsksForReset)
		l.until("the port comes back", func() bool {
			l.push(burstSize)
			model.TakeTrace() // which would grow
			return l.outer.DeviceCounters()["resets"] > before && l.outer.Link().Up
		})
		return depth + burstSize
	}})
	return l
}

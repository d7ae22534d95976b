package main

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
)

// Every hardware driver has an entry here.
func init() {
	register(nic{
		name: "mlx5", title: "net_mlx5 on a ConnectX-6 Dx model", order: 58, wanted: "0.37x", model: wiredMLX5,
		guest: guest.Config{Modules: []string{"mlx5_core prof_sel=0", "mlx5_ib", "ib_uverbs"}},
	}.suite())
}

func wiredMLX5() (wiredModel, error) {
	m, err := mlx5model.New(mlx5model.Config{Profile: "cx6dx"})
	if err != nil {
		return wiredModel{}, err
	}
	var sent [][]byte
	m.SetPeer(func(frame []byte) { sent = append(sent, slices.Clone(frame)) })
	objection := func() error {
		if errs := m.Errors(); len(errs) > 0 {
			return errors.New(errs[0])
		}
		return nil
	}
	return wiredModel{m, m.MAC(), m.Inject, objection, func() (frames [][]byte) {
		frames, sent = sent, nil
		return frames
	}}, nil
}

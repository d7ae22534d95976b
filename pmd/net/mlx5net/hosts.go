package mlx5net

import (
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// This file has what a port needs where Linux has bonded it, or put it behind an e-switch.

// makeTISes makes one for each physical port that transmit queues take turns at.
func (d *device) makeTISes() error {
	for _, port := range d.adapter.Affinities() {
		in := prm.CreateTISIn.Command(prm.OpCreateTIS, 0)
		tisc := prm.CreateTISContext.In(in)
		prm.TiscTransportDomain.Set(tisc, d.domain.Number())
		prm.TiscAffinity.Set(tisc, port)
		tis, err := d.create(&d.parts, in)
		if err != nil {
			return err
		}
		d.tises = append(d.tises, tis.Number())
	}
	return nil
}

// joinHost runs once the transmit queues exist, and before any rule takes frames.
func (d *device) joinHost() error {
	var queues []uint32
	for _, s := range d.senders {
		queues = append(queues, s.queue.number)
	}
	rules, err := d.adapter.ConnectSenders(queues)
	if err != nil {
		return err
	}
	d.hostRules.Push(rules)
	if rules, err = d.adapter.LeaveLACP(); err != nil {
		return fmt.Errorf("leaving LACP to the kernel's bond: %w", err)
	}
	d.hostRules.Push(rules)
	return nil
}

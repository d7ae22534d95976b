package afxdp

import (
	"cmp"
	"errors"
	"time"

	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/netdev"
)

const (
	defaultCoalesce = 50 * time.Microsecond
	// maxCoalesce keeps a batch within the 256 frames that a veth holds.
	maxCoalesce = 100 * time.Microsecond
)

// coalescing calls attach, and then has a veth deliver in batches. Left alone it
// raises a soft interrupt for every frame, where a NIC would moderate them.
//
// Only pollers that attach brought into being are changed. They end with the
// program, so that not even a killed process leaves the setting behind.
func (d *device) coalescing(p *program, attach func(*program) error) error {
	pause := cmp.Or(d.options.Coalesce, defaultCoalesce)
	if d.Kind != "veth" || pause < 0 || d.sparesLinux() {
		return attach(p)
	}
	before, why := netdev.Pollers(d.Index)
	if err := attach(p); err != nil || !p.native {
		return err
	}
	if why == nil && len(before) > 0 {
		why = errors.New("GRO is on, so the setting would outlive the port")
	}
	if why == nil {
		why = d.deferPollers(p, pause)
	}
	if why != nil {
		d.log.Info().AnErr("cause", why).Msg("not coalescing received frames")
	}
	return nil
}

// sparesLinux reports whether no frame may wait. A veth discards those that do when the
// program goes, and by default that must not be Linux's traffic.
func (d *device) sparesLinux() bool {
	return d.options.Coalesce == 0 && (d.setup.Isolated || !d.options.Filter.empty() || d.leavesQueues())
}

// endCoalescing is for a port that joins the program. It needs the commons.
func (d *device) endCoalescing(p *program) {
	if d.sparesLinux() {
		for _, id := range p.deferred {
			_ = netdev.Defer(id, 0) // a poller ends if the interface goes down
		}
		p.deferred = nil
	}
}

func (d *device) deferPollers(p *program, pause time.Duration) error {
	pollers, err := netdev.Pollers(d.Index)
	for _, poller := range pollers {
		if !poller.Deferred { // or else the interface has a setting of its own
			err, p.deferred = cmp.Or(err, netdev.Defer(poller.ID, pause)), append(p.deferred, poller.ID)
		}
	}
	return err
}

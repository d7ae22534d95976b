package mlx5net

import (
	"errors"
	"net"
	"slices"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func (d *device) Counters() map[string]uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	all, err := d.adapter.PortCounters()
	if err != nil {
		d.setup.Log.Debug().Err(err).Msg("cannot read the adapter's counters")
		return nil
	}
	if d.counters != nil {
		all["rx_out_of_buffer"] = d.readOutOfBuffer()
	}
	for _, r := range d.receivers {
		all["rx_compressed"] += barrier.LoadAcquire64(r.compressed)
	}
	return all
}

// readOutOfBuffer widens the adapter's 32-bit count of frames that found no buffer.
func (d *device) readOutOfBuffer() uint64 {
	if d.counters == nil {
		return 0
	}
	in, out := prm.QueryQCounterIn.Command(prm.OpQueryQCounter, 0), prm.QueryQCounterOut.New()
	prm.QueryQCounterID.Set(in, d.counters.Number())
	if err := d.counters.Query(in, out); err != nil {
		d.setup.Log.Debug().Err(err).Msg("cannot read the adapter's drops")
	} else {
		d.outOfBuffer.Update(prm.QCounterOutOfBuffer.Get(out))
	}
	return d.outOfBuffer.Total
}

// SetLinkUp leaves alone an interface of the kernel's, which would lose its routes.
func (d *device) SetLinkUp(up bool) error {
	if d.adapter.SharesPort() {
		return errors.ErrUnsupported
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.adapter.Port().SetUp(up); err != nil {
		return err
	}
	return d.readLink()
}

// warnOfCapture speaks before the port takes the traffic of an interface that Linux
// uses, as the warning may have to travel over it.
func (d *device) warnOfCapture() {
	if d.Isolated() || !d.adapter.SharesPort() {
		return
	}
	netdev, err := net.InterfaceByName(d.adapter.Interface())
	if err != nil {
		return
	}
	addresses, _ := netdev.Addrs() // without them there is nothing to say
	if i := slices.IndexFunc(addresses, func(a net.Addr) bool {
		ip, ok := a.(*net.IPNet)
		return ok && ip.IP.IsGlobalUnicast()
	}); i >= 0 {
		d.setup.Log.Warn().Str("interface", netdev.Name).Stringer("address", addresses[i]).Msg(
			"Linux gets none of this interface's traffic, SSH included, until the port is closed; " +
				"to share it, isolate the port (--flow-isolate-all, or ethdev.Config.Isolated) and add flow rules")
	}
}

package bonding

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/bonding/internal/lacp"
)

// settings is what a member had before it joined.
type settings struct {
	mac    packet.MAC
	mtu    int
	filter ethdev.Filter
	rss    ethdev.RSS // zero without RSS
}

func settingsOf(port *ethdev.Port) settings {
	info := port.Info()
	rss, _ := port.RSS() // a port without it has nothing to restore
	return settings{info.MAC, info.MTU, port.Filter(), rss}
}

// each changes every member that is still open.
func (d *device) each(change func(*member) error) (err error) {
	for _, m := range d.members {
		if failure := change(m); !errors.Is(failure, ethdev.ErrClosed) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (d *device) configure() error {
	d.filter = ethdev.Filter{AllMulticast: true}
	mac := d.setup.MAC // which the Port sets too, but only after LACP has begun
	if mac == (packet.MAC{}) || mac.IsMulticast() {
		mac = d.members[0].original.mac
	}
	d.mac.Store(&mac)
	if d.down {
		return errors.Join(d.SetLinkUp(false), d.applyAddresses())
	}
	return d.applyAddresses()
}

// restore undoes only what the bond has changed.
func (d *device) restore() error {
	return d.each(func(m *member) error {
		err := errors.Join(m.setMAC(m.original.mac), m.SetFilter(m.original.filter))
		if d.setMTU {
			err = errors.Join(err, m.SetMTU(m.original.mtu))
		}
		if d.rss.Table != nil {
			err = errors.Join(err, m.SetRSS(m.original.rss))
		}
		if d.down {
			err = errors.Join(err, m.SetLinkUp(true))
		}
		return err
	})
}

// Info is what the members have in common.
func (d *device) Info() ethdev.Info {
	first := d.members[0].Info()
	// Only members that the bond has opened are known to have been asked for these.
	asked := len(d.owned) == len(d.members)
	all := ethdev.Info{
		MAC: *d.mac.Load(), MTU: first.MTU, MaxMTU: first.MaxMTU, Offloads: first.Offloads, RSSFields: first.RSSFields,
		Recorded: true, Timestamps: asked, PacketTypes: asked,
	}
	for _, m := range d.members {
		its := m.Info()
		all.MTU, all.MaxMTU = min(all.MTU, its.MTU), min(all.MaxMTU, its.MaxMTU)
		all.Offloads, all.RSSFields = all.Offloads&its.Offloads, all.RSSFields&its.RSSFields
		all.OneTag, all.Recorded = all.OneTag || its.OneTag, all.Recorded && its.Recorded
		all.Timestamps, all.PacketTypes = all.Timestamps && its.Timestamps, all.PacketTypes && its.PacketTypes
		if len(m.original.rss.Key) != len(d.members[0].original.rss.Key) {
			all.RSSFields = 0
		}
	}
	return all
}

func (d *device) SetMTU(mtu int) error {
	before, wanted := map[*member]int{}, map[*member]int{}
	for _, m := range d.members {
		before[m], wanted[m] = m.Info().MTU, mtu
	}
	d.setMTU = true
	return kit.Change(&before, wanted, func() error { return d.each(func(m *member) error { return m.SetMTU(before[m]) }) })
}

func (d *device) SetMAC(mac packet.MAC) error {
	inForce := *d.mac.Load()
	defer d.wakeMonitor()
	return kit.Change(&inForce, mac, func() error {
		d.mac.Store(new(inForce))
		return d.applyAddresses()
	})
}

func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	d.filter = f
	return d.options.Mode != LACP || f.AllMulticast || f.Promiscuous, d.applyAddresses()
}

// applyAddresses gives each member the bond's address and filter. One that cannot
// change its address receives the bond's as a second.
func (d *device) applyAddresses() error {
	mac := *d.mac.Load()
	return d.each(func(m *member) error {
		f := d.filter
		if err := m.setMAC(mac); errors.Is(err, errors.ErrUnsupported) {
			f.Unicast = append(slices.Clip(f.Unicast), mac)
		} else if err != nil {
			return err
		}
		if d.options.Mode == LACP && !f.AllMulticast {
			f.Multicast = append(slices.Clip(f.Multicast), lacp.Group)
		}
		return m.SetFilter(f)
	})
}

func (m *member) setMAC(mac packet.MAC) error {
	if m.MAC() == mac {
		return nil
	}
	return m.SetMAC(mac)
}

func (d *device) SetLinkUp(up bool) error {
	return kit.Change(&d.down, !up, func() error { return d.each(func(m *member) error { return m.SetLinkUp(!d.down) }) })
}

// RSS starts as the settings of the member with the shortest table, which fit the others.
func (d *device) RSS() ethdev.RSS {
	if d.rss.Table != nil {
		return d.rss
	}
	rss := slices.MinFunc(d.members, func(a, b *member) int { return len(a.original.rss.Table) - len(b.original.rss.Table) }).original.rss
	rss.Fields &= d.Info().RSSFields
	return rss
}

func (d *device) SetRSS(rss ethdev.RSS) error {
	d.rss = d.RSS()
	return kit.Change(&d.rss, rss, func() error { return d.each(func(m *member) error { return m.SetRSS(d.rss) }) })
}

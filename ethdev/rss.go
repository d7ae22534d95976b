package ethdev

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// RSS says how a port spreads received packets over its queues. A packet with
// Toeplitz hash h goes to queue Table[h % len(Table)], and one that has none
// of the Fields goes to queue 0.
type RSS struct {
	Key    []byte
	Fields packet.HashFields
	Table  []uint16
}

// RSS returns a copy of the settings in force.
func (p *Port) RSS() (rss RSS, err error) {
	err = p.configure(func() error {
		return p.withRSS(func(d RSSSetter) error {
			rss = d.RSS()
			rss.Key, rss.Table = slices.Clone(rss.Key), slices.Clone(rss.Table)
			return nil
		})
	})
	return rss, p.named(err)
}

// SetRSS changes the parts of the settings that are not zero. The key must be
// as long as the device's. A table shorter than the device's is repeated to fill it.
func (p *Port) SetRSS(rss RSS) error { return p.named(p.setRSS(rss)) }

func (p *Port) setRSS(rss RSS) error {
	return p.configure(func() error { return p.applyRSS(rss) })
}

func (p *Port) applyRSS(wanted RSS) error {
	return p.withRSS(func(d RSSSetter) error {
		rss := d.RSS()
		if rss.Fields = cmp.Or(wanted.Fields, rss.Fields); rss.Fields&^p.info.RSSFields != 0 {
			return fmt.Errorf("RSS fields %#x: choose among those of Info.RSSFields, %#x", uint32(rss.Fields), uint32(p.info.RSSFields))
		}
		if len(wanted.Key) > 0 {
			if len(wanted.Key) != len(rss.Key) {
				return fmt.Errorf("an RSS key of %d bytes: this device needs %d", len(wanted.Key), len(rss.Key))
			}
			rss.Key = slices.Clone(wanted.Key)
		}
		if len(wanted.Table) > 0 {
			if len(wanted.Table) > len(rss.Table) {
				return fmt.Errorf("an RSS table of %d entries: this device holds %d", len(wanted.Table), len(rss.Table))
			}
			if queue := int(slices.Max(wanted.Table)); queue >= len(p.rx) {
				return fmt.Errorf("the RSS table names queue %d, but the last receive queue is %d", queue, len(p.rx)-1)
			}
			rss.Table = slices.Repeat(wanted.Table, len(rss.Table)/len(wanted.Table)+1)[:len(rss.Table)]
		}
		return d.SetRSS(rss)
	})
}

func (p *Port) withRSS(f func(RSSSetter) error) error {
	if d, ok := p.device.(RSSSetter); ok && p.info.RSSFields != 0 {
		return f(d)
	}
	return p.unsupported("spread packets by RSS")
}

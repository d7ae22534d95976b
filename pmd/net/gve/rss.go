package gve

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// hashTypes are the bits of enum gve_rss_hash_type.
var hashTypes = map[packet.HashFields]int{
	packet.HashIPv4: 1 << 0, packet.HashTCPv4: 1 << 1, packet.HashIPv6: 1 << 2,
	packet.HashTCPv6: 1 << 4, packet.HashUDPv4: 1 << 6, packet.HashUDPv6: 1 << 7,
}

// startRSS sets the usual key. A device that will not be told spreads flows in its own way.
func (d *device) startRSS() error {
	rss := kit.EvenRSS(d.setup.RxQueues, d.described.rssTable, packet.HashAll)
	if len(rss.Key) != d.described.rssKey || len(rss.Table) == 0 || len(rss.Key)+4*len(rss.Table) > len(d.scratch.bytes) {
		return nil
	}
	err := d.configureRSS(rss)
	if err == nil {
		d.info.RSSFields = packet.HashAll
	} else if d.registers.Read32(regAdminCounter) == d.issued { // it answered
		d.setup.Log.Info().Err(err).Msg("the device keeps its own RSS settings")
		return nil
	}
	return err
}

func (d *device) RSS() ethdev.RSS { return d.rss }

func (d *device) SetRSS(rss ethdev.RSS) error {
	if d.info.RSSFields == 0 {
		return fmt.Errorf("this device's RSS is fixed: %w", errors.ErrUnsupported)
	}
	if len(rss.Key) != len(d.rss.Key) || len(d.rss.Table)%len(rss.Table) != 0 {
		return fmt.Errorf("the device takes a key of %d bytes, and a table whose length divides %d", len(d.rss.Key), len(d.rss.Table))
	}
	return d.configureRSS(rss)
}

// configureRSS follows gve_adminq_configure_rss. It repeats a short table.
func (d *device) configureRSS(rss ethdev.RSS) error {
	const toeplitz, reserved = 1, 0
	types, entries := 0, d.described.rssTable
	for field, bit := range hashTypes {
		if rss.Fields&field != 0 {
			types |= bit
		}
	}
	table := make([]uint16, entries)
	for i := range table {
		table[i] = rss.Table[i%len(rss.Table)]
		be.PutUint32(d.scratch.bytes[4*i:], uint32(table[i]))
	}
	copy(d.scratch.bytes[4*entries:], rss.Key)
	err := d.run("setting RSS", opConfigureRSS, fields{}.u16(types).u8(toeplitz).u8(reserved).u16(len(rss.Key)).u16(entries).
		u64(d.scratch.iova+4*uint64(entries)).u64(d.scratch.iova))
	if err == nil {
		d.rss, d.rss.Table = rss, table
	}
	return err
}

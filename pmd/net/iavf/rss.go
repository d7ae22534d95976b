package iavf

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	// rssKeyLen is the part of the device's longer key that addresses and ports reach.
	rssKeyLen = 40
	maxRSSLen = 2048 // of the device's key or table, so that it fits a message

	// The kinds of IPv4 packet, from Linux's enum iavf_filter_pctype.
	kindsUDP   = 1<<29 | 1<<30 | 1<<31
	kindsTCP   = 1<<32 | 1<<33
	kindSCTP   = 1 << 34
	kindsOther = 1<<35 | 1<<36
	kindsIPv6  = 10 // how far the same kinds of IPv6 are shifted
)

func (d *device) startRSS() (err error) {
	if d.hashable, err = ask[uint64](&d.mail, opHashable); err != nil {
		return err
	}
	if len(d.rss.Table) != int(d.TableLen) {
		d.rss = kit.EvenRSS(d.setup.RxQueues, int(d.TableLen), packet.HashAll)
	}
	return d.applyRSS()
}

// hashedKinds translates the fields. The 700 series hashes TCP, UDP and SCTP with their ports or not at all.
func (d *device) hashedKinds() (kinds uint64, _ error) {
	series700 := d.function.Info().ID.Device != adaptiveVF
	for version, fields := range [][3]packet.HashFields{{packet.HashIPv4, packet.HashTCPv4, packet.HashUDPv4}, {packet.HashIPv6, packet.HashTCPv6, packet.HashUDPv6}} {
		members := [3]uint64{kindsOther, kindsTCP, kindsUDP}
		if series700 {
			members[0] |= kindSCTP
		}
		for i, field := range fields {
			if d.rss.Fields&field != 0 {
				kinds |= members[i] << (version * kindsIPv6)
			} else if series700 && d.rss.Fields&fields[0] != 0 {
				return 0, fmt.Errorf("the 700 series cannot hash TCP or UDP by addresses alone: add their fields: %w", errors.ErrUnsupported)
			}
		}
	}
	return kinds & d.hashable, nil
}

func (d *device) applyRSS() error {
	key, table := make([]byte, d.KeyLen+1), make([]byte, d.TableLen+1)
	copy(key, d.rss.Key)
	for i := range d.TableLen {
		table[i] = byte(d.rss.Table[int(i)%len(d.rss.Table)])
	}
	kinds, err := d.hashedKinds()
	if err == nil {
		err = d.mail.tell(opRSSKey, listHeader{d.VSI, uint16(d.KeyLen)}, key)
	}
	if err == nil {
		err = d.mail.tell(opRSSTable, listHeader{d.VSI, uint16(d.TableLen)}, table)
	}
	if err == nil {
		err = d.mail.tell(opSetHashed, kinds)
	}
	return err
}

func (d *device) RSS() ethdev.RSS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rss
}

func (d *device) SetRSS(rss ethdev.RSS) error { return control(d, &d.rss, rss, d.applyRSS) }

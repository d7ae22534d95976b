package e1000

import (
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// exactAddresses is how many entries of the address table are used. Every chip has so many.
const exactAddresses = 15

func (p *physical) SetMAC(mac packet.MAC) error {
	return p.locked(func() error {
		p.info.MAC = mac
		p.writeFilter()
		return nil
	})
}

func (p *physical) SetFilter(f ethdev.Filter) (exact bool, err error) {
	err = p.locked(func() error {
		p.filter = f
		exact = p.writeFilter()
		return nil
	})
	return exact, err
}

// writeFilter puts as many addresses as fit in the exact table. Further groups go in the hash
// table, and further unicast addresses make the port accept them all.
func (p *physical) writeFilter() (exact bool) {
	f, mode, table := p.filter, uint32(0), []packet.MAC{p.info.MAC}
	if exact = true; f.Promiscuous || len(f.Unicast) >= exactAddresses {
		mode, exact = rctlAllUnicast, f.Promiscuous
	} else {
		table = append(table, f.Unicast...)
	}
	var hashed []packet.MAC
	if f.Promiscuous || f.AllMulticast {
		mode |= rctlAllMulticast
	} else {
		fitting := min(len(f.Multicast), exactAddresses-len(table))
		table, hashed = append(table, f.Multicast[:fitting]...), f.Multicast[fitting:]
	}
	pool := uint32(rahPool)
	if p.family == family82574 {
		pool = 0
	}
	for i, mac := range append(table, make([]packet.MAC, p.addresses-len(table))...) {
		at := regRA + 8*i
		if i >= 16 {
			at = regRA2 + 8*(i-16)
		}
		intel.WriteAddress(p.Registers, at, mac, pool)
	}
	intel.WriteMulticast(p.Registers, regMTA, hashed)
	if len(f.VLANs) > 0 {
		mode |= rctlFilterVLANs
		intel.WriteBits(p.Registers, regVFTA, f.VLANs)
	}
	p.change(regRCTL, rctlAllUnicast|rctlAllMulticast|rctlFilterVLANs, mode)
	return exact && len(hashed) == 0
}

func (p *physical) RSS() ethdev.RSS { return p.rss }

func (p *physical) SetRSS(rss ethdev.RSS) error {
	return p.locked(func() error {
		p.rss = rss
		p.writeRSS()
		return nil
	})
}

func (p *physical) writeRSS() {
	const enable, enable82574, tcpIPv6Ex = 2, 1, 1 << 18
	rss, mode := p.rss, uint32(enable)
	if p.family == family82574 { // an entry's top bit is the queue
		rss.Table = slices.Clone(rss.Table)
		for i := range rss.Table {
			rss.Table[i] <<= 7
		}
		mode = enable82574
	}
	if rss.Fields&packet.HashTCPv6 != 0 {
		mode |= tcpIPv6Ex // Linux sets it too, and QEMU heeds no other
	}
	p.Write32(regMRQC, mode|intel.WriteRSS(p.Registers, regRSSRK, regRETA, rss))
}

// Package reframe turns the packets of other link types into Ethernet frames.
// The layouts are those of tcpdump.org's list of link-layer header types.
package reframe

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

const (
	addressLen = 6

	typeIPv4           = 0x0800
	typeIPv6           = 0x86dd
	typeMPLS           = 0x8847
	typeMPLSMulticast  = 0x8848
	typePPPoEDiscovery = 0x8863
	typePPPoESession   = 0x8864
	// A type field below firstType is the length of an IEEE 802.3 frame.
	firstType = 0x0600
	maxLength = 1500
)

// The addresses of a link that has none.
var (
	madeUpSource      = []byte{2, 0, 0, 0, 0, 1}
	madeUpDestination = []byte{2, 0, 0, 0, 0, 2}
	broadcast         = []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

// content is what a record carries. The zero value means nothing that Ethernet can.
type content struct {
	kind      kind
	etherType uint16
	to, from  []byte // nil if the link does not say
	payload   []byte // the tail of the record
	fcs       int    // bytes at the end of the packet, if it was captured whole
}

type kind uint8

const (
	nothing  kind = iota
	typed         // by etherType
	sized         // for a header with a length
	complete      // payload is a frame already
)

// Framer holds the latest frame. The zero value is ready.
type Framer struct{ frame []byte }

// Frame makes p an Ethernet frame, which is valid until the next call, and
// reports whether it could.
func (f *Framer) Frame(p *capfile.Packet) bool {
	if p.LinkType == capfile.ERF && !p.UnwrapERF() {
		return false
	}
	c := decode(p.LinkType, p.Data)
	uncaptured := max(int64(p.WireLen)-int64(len(p.Data)), 0)
	if p.LinkType == capfile.NFLog { // the packet is one attribute among others
		uncaptured = 0
	}
	length := int64(len(c.payload)) + uncaptured - int64(c.fcs)
	if c.kind == nothing || length <= 0 || c.kind == sized && length > maxLength {
		return false
	}
	f.frame = f.frame[:0]
	if c.kind != complete {
		if c.kind == sized {
			c.etherType = uint16(length)
		}
		if c.from == nil {
			c.from = madeUpSource
		}
		f.frame = binary.BigEndian.AppendUint16(append(c.appendDestination(f.frame), c.from...), c.etherType)
	}
	p.WireLen = uint32(min(int64(len(f.frame))+length, math.MaxUint32))
	f.frame = append(f.frame, c.payload[:min(int64(len(c.payload)), length)]...)
	p.Data, p.LinkType = f.frame, capfile.Ethernet
	return true
}

// appendDestination gives IP multicast its usual address, unless the link names one.
func (c content) appendDestination(frame []byte) []byte {
	switch ip := c.payload; {
	case c.to != nil:
		return append(frame, c.to...)
	case c.etherType == typeIPv4 && len(ip) >= 20 && ip[16]>>4 == 0xe:
		return append(frame, 1, 0, 0x5e, ip[17]&0x7f, ip[18], ip[19])
	case c.etherType == typeIPv6 && len(ip) >= 40 && ip[24] == 0xff:
		return append(append(frame, 0x33, 0x33), ip[36:40]...)
	}
	return append(frame, madeUpDestination...)
}

func decode(link capfile.LinkType, b []byte) content {
	switch link {
	case capfile.Ethernet:
		return content{kind: complete, payload: b}
	case capfile.Raw, capfile.OldRaw, capfile.OpenBSDRaw, capfile.IPv4, capfile.IPv6:
		return bareIP(b)
	case capfile.Null, capfile.Loop:
		return loopback(b)
	case capfile.Cooked:
		return cooked(b)
	case capfile.Cooked2:
		return cooked2(b)
	case capfile.NFLog:
		return nflog(b)
	case capfile.PFLog: // the first byte is the header's length, less its padding
		return bareIP(after(b, (int(at(b, 0))+3)&^3))
	case capfile.Enc:
		return bareIP(after(b, 12))
	case capfile.IPNet:
		return bareIP(after(b, 24))
	case capfile.IPoIB:
		return ofType(word(b, 40), after(b, 44))
	case capfile.PPP, capfile.PPPHDLC:
		return ppp(b)
	case capfile.PPPWithDirection:
		return ppp(after(b, 1))
	case capfile.PPPoE:
		return pppoe(b)
	case capfile.CiscoHDLC:
		return ciscoHDLC(b)
	case capfile.FrameRelay:
		return frameRelay(b)
	case capfile.ATMLLC, capfile.ATMCLIP:
		return snap(b)
	case capfile.FDDI:
		return snap(after(b, 13))
	case capfile.TokenRing:
		return tokenRing(b)
	case capfile.WiFi:
		return wifi(b, 0)
	case capfile.Radiotap:
		return radiotap(b)
	case capfile.Prism, capfile.AVS:
		return prism(b)
	case capfile.PPI:
		return ppi(b)
	}
	return content{}
}

func ofType(etherType uint16, payload []byte) content {
	if etherType < firstType || len(payload) == 0 {
		return content{}
	}
	return content{kind: typed, etherType: etherType, payload: payload}
}

func bareIP(b []byte) content {
	switch at(b, 0) >> 4 {
	case 4:
		return ofType(typeIPv4, b)
	case 6:
		return ofType(typeIPv6, b)
	}
	return content{}
}

// after, at and word read past the end of a record as nothing, or zero. A record
// that is too short for its header thus has no payload, and is refused.
func after(b []byte, n int) []byte {
	if uint(n) > uint(len(b)) {
		return nil
	}
	return b[n:]
}

func at(b []byte, i int) byte {
	if uint(i) >= uint(len(b)) {
		return 0
	}
	return b[i]
}

func word(b []byte, i int) uint16 { return uint16(at(b, i))<<8 | uint16(at(b, i+1)) }

func littleWord(b []byte, i int) uint16 { return bits.ReverseBytes16(word(b, i)) }

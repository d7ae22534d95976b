package packet

import (
	"encoding/binary"
	"net/netip"
)

// Field access for the views. A field that lies beyond the slice reads as zero
// and ignores writes.

func get8(b []byte, at int) uint8 {
	if len(b) <= at {
		return 0
	}
	return b[at]
}

func get16(b []byte, at int) uint16 {
	if len(b) < at+2 {
		return 0
	}
	return binary.BigEndian.Uint16(b[at : at+2])
}

func get32(b []byte, at int) uint32 {
	if len(b) < at+4 {
		return 0
	}
	return binary.BigEndian.Uint32(b[at : at+4])
}

func getMAC(b []byte, at int) MAC {
	if len(b) < at+6 {
		return MAC{}
	}
	return MAC(b[at : at+6])
}

func getAddr4(b []byte, at int) netip.Addr {
	if len(b) < at+4 {
		return netip.Addr{}
	}
	return netip.AddrFrom4([4]byte(b[at : at+4]))
}

func getAddr6(b []byte, at int) netip.Addr {
	if len(b) < at+16 {
		return netip.Addr{}
	}
	return netip.AddrFrom16([16]byte(b[at : at+16]))
}

func put8(b []byte, at int, v uint8) {
	if len(b) > at {
		b[at] = v
	}
}

func put16(b []byte, at int, v uint16) {
	if len(b) >= at+2 {
		binary.BigEndian.PutUint16(b[at:at+2], v)
	}
}

func put32(b []byte, at int, v uint32) {
	if len(b) >= at+4 {
		binary.BigEndian.PutUint32(b[at:at+4], v)
	}
}

func putMAC(b []byte, at int, v MAC) {
	if len(b) >= at+6 {
		*(*MAC)(b[at:]) = v
	}
}

func putAddr4(b []byte, at int, v netip.Addr) {
	if len(b) >= at+4 && v.Is4() {
		*(*[4]byte)(b[at:]) = v.As4()
	}
}

func putAddr6(b []byte, at int, v netip.Addr) {
	if len(b) >= at+16 && v.Is6() {
		*(*[16]byte)(b[at:]) = v.As16()
	}
}

// span returns as much of b[from:to] as exists.
func span(b []byte, from, to int) []byte {
	if to = min(to, len(b)); from > to {
		return nil
	}
	return b[from:to]
}

func bitIf(set bool, bit uint16) uint16 {
	if set {
		return bit
	}
	return 0
}

package reframe

import "github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"

// The flags of a radiotap header.
const (
	withFCS = 0x10
	padded  = 0x20 // the 802.11 header, to four bytes
	badFCS  = 0x40
)

// wifi reads an IEEE 802.11 data frame that holds one whole packet in the clear.
func wifi(b []byte, radioFlags byte) content {
	const (
		versionAndType, data, qos                     = 0x0f, 0x08, 0x80
		toDS, fromDS, moreFragments, protected, order = 0x01, 0x02, 0x04, 0x40, 0x80
		fragmentNumber, aggregate                     = 0x0f, 0x80
	)
	length := 24
	if len(b) < length+8 || b[0]&versionAndType != data || b[1]&(moreFragments|protected) != 0 || b[22]&fragmentNumber != 0 || radioFlags&badFCS != 0 {
		return content{}
	}
	to, from := b[4:10], b[10:16]
	switch b[1] & (toDS | fromDS) {
	case toDS:
		to = b[16:22]
	case fromDS:
		from = b[16:22]
	case toDS | fromDS:
		to, from, length = b[16:22], b[24:30], 30
	}
	if b[0]&qos != 0 {
		if b[length]&aggregate != 0 {
			return content{}
		}
		if length += 2; b[1]&order != 0 {
			length += 4 // HT Control
		}
	}
	if radioFlags&padded != 0 {
		length = (length + 3) &^ 3
	}
	c := snap(after(b, length))
	if c.to, c.from = to, from; radioFlags&withFCS != 0 {
		c.fcs = 4
	}
	return c
}

// radiotap needs only the flags. They follow the words that say which fields
// are present, and a timer of eight aligned bytes.
func radiotap(b []byte) content {
	const hasTimer, hasFlags, anotherWord = 0x01, 0x02, 0x80
	field := 8
	for at(b, field-1)&anotherWord != 0 {
		field += 4
	}
	if at(b, 4)&hasTimer != 0 {
		field = (field+7)&^7 + 8
	}
	var flags byte
	if at(b, 4)&hasFlags != 0 {
		flags = at(b, field)
	}
	return wifi(after(b, int(littleWord(b, 2))), flags)
}

// prism reads a Prism or an AVS header; files of the first link type hold either.
func prism(b []byte) content {
	length := 144
	if word(b, 0) == 0x8021 {
		length = int(word(b, 6))
	}
	return wifi(after(b, length), 0)
}

// ppi reads a Per-Packet Information header, whose fields may declare an FCS.
func ppi(b []byte) content {
	const wifiCommon, ethernetExtension = 2, 8
	inner, link := after(b, int(littleWord(b, 2))), capfile.LinkType(littleWord(b, 4))
	if link == capfile.PPI {
		return content{}
	}
	c := decode(link, inner)
	for fields := after(b[:len(b)-len(inner)], 8); len(fields) > 0; {
		kind, length := littleWord(fields, 0), 4+int(littleWord(fields, 2))
		if kind == wifiCommon && at(fields, 12)&1 != 0 || kind == ethernetExtension && at(fields, 4)&1 != 0 {
			c.fcs = 4
		}
		if aligned := at(b, 1)&1 != 0; aligned {
			length = (length + 3) &^ 3
		}
		fields = after(fields, length)
	}
	return c
}

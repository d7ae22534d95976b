package reframe

import "golang.org/x/sys/unix"

// This file has the headers that operating systems make up.

// loopback reads an address family, in the byte order of the host that captured it.
func loopback(b []byte) content {
	switch family := max(at(b, 0), at(b, 3)); family {
	case 2, 10, 23, 24, 28, 30: // AF_INET, then AF_INET6 on Linux, Windows and the BSDs
		return bareIP(after(b, 4))
	}
	return content{}
}

func cooked(b []byte) content {
	if len(b) < 16 {
		return content{}
	}
	return linux(word(b, 2), word(b, 14), b[1], b[6:][:min(b[5], 8)], b[16:])
}

func cooked2(b []byte) content {
	if len(b) < 20 {
		return content{}
	}
	return linux(word(b, 8), word(b, 0), b[10], b[12:][:min(b[11], 8)], b[20:])
}

// linux decodes the fields of a sockaddr_ll.
func linux(hardware, protocol uint16, packetType byte, from, payload []byte) (c content) {
	switch {
	case hardware == unix.ARPHRD_NETLINK:
	case hardware == unix.ARPHRD_IEEE80211_RADIOTAP:
		return radiotap(payload)
	case hardware == unix.ARPHRD_FRAD:
		return frameRelay(payload)
	case protocol == unix.ETH_P_TEB || protocol == unix.ETH_P_ALL && hardware == unix.ARPHRD_ETHER:
		return content{kind: complete, payload: payload}
	case protocol == unix.ETH_P_802_2 || protocol == unix.ETH_P_802_3:
		c = content{kind: sized, payload: payload}
	default:
		c = ofType(protocol, payload)
	}
	if len(from) == addressLen {
		c.from = from
	}
	if packetType == unix.PACKET_BROADCAST {
		c.to = broadcast
	}
	return c
}

// nflog finds the packet among attributes in the byte order of the host that
// captured them. Their types are small, which shows the order.
func nflog(b []byte) content {
	const payloadAttribute = 9
	field := littleWord
	if at(b, 6) == 0 {
		field = word
	}
	if family := at(b, 0); family != unix.AF_INET && family != unix.AF_INET6 {
		return content{}
	}
	for b = after(b, 4); field(b, 0) >= 4; b = after(b, (int(field(b, 0))+3)&^3) {
		if field(b, 2) == payloadAttribute {
			return bareIP(after(b[:min(int(field(b, 0)), len(b))], 4))
		}
	}
	return content{}
}

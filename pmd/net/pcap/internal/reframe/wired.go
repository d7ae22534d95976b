package reframe

// ppp reads a frame of RFC 1661, whose address, control and protocol fields may be compressed.
func ppp(b []byte) content {
	switch word(b, 0) {
	case 0xff03:
		b = b[2:]
	case 0x0f00, 0x8f00:
		return ciscoHDLC(b)
	}
	protocol, payload := word(b, 0), after(b, 2)
	if at(b, 0)&1 != 0 {
		protocol, payload = uint16(b[0]), b[1:]
	}
	switch protocol {
	case 0x0021:
		return ofType(typeIPv4, payload)
	case 0x0057:
		return ofType(typeIPv6, payload)
	case 0x0281:
		return ofType(typeMPLS, payload)
	case 0x0283:
		return ofType(typeMPLSMulticast, payload)
	}
	return content{}
}

func pppoe(b []byte) content {
	if code := at(b, 1); code != 0 {
		return ofType(typePPPoEDiscovery, b)
	}
	return ofType(typePPPoESession, b)
}

func ciscoHDLC(b []byte) content {
	switch protocol := word(b, 2); protocol {
	case 0x8035, 0x2000, 0xfefe: // SLARP, CDP and OSI, which are not EtherTypes
		return content{}
	case 0x6558:
		return content{kind: complete, payload: after(b, 4)}
	default:
		return ofType(protocol, after(b, 4))
	}
}

// frameRelay reads what follows a two-byte address: RFC 2427's control field
// and NLPID, or Cisco's EtherType.
func frameRelay(b []byte) content {
	switch protocol := word(b, 2); {
	case protocol == 0x03cc || protocol == 0x038e:
		return bareIP(after(b, 4))
	case protocol == 0x0300 && word(b, 4) == 0x8000 && word(b, 6) == 0: // SNAP
		return ofType(word(b, 8), after(b, 10))
	default:
		return ciscoHDLC(b)
	}
}

// snap reads an LLC header with an EtherType, as in RFC 1042 and IEEE 802.1H.
func snap(b []byte) content {
	if word(b, 0) != 0xaaaa || word(b, 2) != 0x0300 || word(b, 4) != 0 && word(b, 4) != 0xf8 {
		return content{}
	}
	return ofType(word(b, 6), after(b, 8))
}

func tokenRing(b []byte) content {
	start := 14
	if routed := at(b, 8)&0x80 != 0; routed {
		start += int(at(b, 14) & 0x1f)
	}
	return snap(after(b, start))
}

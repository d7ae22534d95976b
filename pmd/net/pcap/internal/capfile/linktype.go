package capfile

// LinkType says what a packet starts with.
type LinkType uint16

// The link types that can carry what Ethernet does, from tcpdump.org's list.
const (
	Null             LinkType = 0   // LINKTYPE_NULL
	Ethernet         LinkType = 1   // LINKTYPE_ETHERNET
	TokenRing        LinkType = 6   // LINKTYPE_IEEE802_5
	PPP              LinkType = 9   // LINKTYPE_PPP
	FDDI             LinkType = 10  // LINKTYPE_FDDI
	OldRaw           LinkType = 12  // DLT_RAW, which old programs wrote
	OpenBSDRaw       LinkType = 14  // DLT_RAW, which old programs wrote
	PPPHDLC          LinkType = 50  // LINKTYPE_PPP_HDLC
	PPPoE            LinkType = 51  // LINKTYPE_PPP_ETHER
	ATMLLC           LinkType = 100 // LINKTYPE_ATM_RFC1483
	Raw              LinkType = 101 // LINKTYPE_RAW
	CiscoHDLC        LinkType = 104 // LINKTYPE_C_HDLC
	WiFi             LinkType = 105 // LINKTYPE_IEEE802_11
	ATMCLIP          LinkType = 106 // LINKTYPE_ATM_CLIP
	FrameRelay       LinkType = 107 // LINKTYPE_FRELAY
	Loop             LinkType = 108 // LINKTYPE_LOOP
	Enc              LinkType = 109 // LINKTYPE_ENC
	Cooked           LinkType = 113 // LINKTYPE_LINUX_SLL
	PFLog            LinkType = 117 // LINKTYPE_PFLOG
	Prism            LinkType = 119 // LINKTYPE_IEEE802_11_PRISM
	Radiotap         LinkType = 127 // LINKTYPE_IEEE802_11_RADIOTAP
	AVS              LinkType = 163 // LINKTYPE_IEEE802_11_AVS
	PPI              LinkType = 192 // LINKTYPE_PPI
	ERF              LinkType = 197 // LINKTYPE_ERF
	PPPWithDirection LinkType = 204 // LINKTYPE_PPP_WITH_DIR
	IPNet            LinkType = 226 // LINKTYPE_IPNET
	IPv4             LinkType = 228 // LINKTYPE_IPV4
	IPv6             LinkType = 229 // LINKTYPE_IPV6
	NFLog            LinkType = 239 // LINKTYPE_NFLOG
	IPoIB            LinkType = 242 // LINKTYPE_IPOIB
	Cooked2          LinkType = 276 // LINKTYPE_LINUX_SLL2
)

package main

const afXDP = "net_af_xdp0"

// Both forwarders run with their defaults. Ours has a veth deliver in batches and
// DPDK's does not, so the second suite compares them without that.
func init() {
	const title, against = "AF_XDP macswap on a veth, behind gopmd's generator", "DPDK 22.11"
	reference := macSwapper{packagedDPDK{}, afXDP, nil}.behind(afXDP)
	register(suite{
		name: "af_xdp", order: 31,
		rows: []row{{title: title, unit: "Mpps", against: against, wanted: "1.1x"}},
		ours: macSwapper{gopmd{}, afXDP, nil}.behind(afXDP), reference: reference,
	}, suite{
		name: "xdp-uncoalesced", order: 32,
		rows: []row{{title: title + ", with coalesce_usecs=0", unit: "Mpps", against: against}},
		ours: macSwapper{gopmd{}, afXDP + ",coalesce_usecs=0", nil}.behind(afXDP), reference: reference,
	}, suite{
		name: "xdp-tcp", order: 34,
		rows: []row{{title: "TCP (iperf3) forwarded between two veths by AF_XDP ports", unit: "Gbit/s", against: "Linux bridge"}},
		ours: tcpThrough(forwarder("net_af_xdp")), reference: tcpThrough(bridge),
	})
}

// packagedDPDK is Debian's testpmd, whatever GOPMD_TESTPMD says. A build from
// source has net_af_xdp only where libbpf and libxdp were installed.
type packagedDPDK struct{}

func (packagedDPDK) serve(l *lab, e end) (func(), error) {
	packaged := *l
	packaged.testpmd = "dpdk-testpmd"
	return dpdk{}.serve(&packaged, e)
}

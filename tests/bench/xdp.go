package main

const afXDP = "net_af_xdp0"

// Both programs run with their defaults. Ours has a veth deliver in batches and
// DPDK's does not, so the second suite compares them without that.
func init() {
	register(suite{
		name: "af_xdp", order: 31,
		rows: []row{{title: "AF_XDP on veth, flowgen to macswap and back, both ends swapped", unit: "Mpps", wanted: "1.1x"}},
		ours: vethRoundTrip(gopmd{}, afXDP), reference: vethRoundTrip(dpdk{}, afXDP),
	}, suite{
		name: "xdp-uncoalesced", order: 32,
		rows: []row{{title: "the same, with coalesce_usecs=0", unit: "Mpps"}},
		ours: vethRoundTrip(gopmd{}, afXDP+",coalesce_usecs=0"), reference: vethRoundTrip(dpdk{}, afXDP),
	})
}

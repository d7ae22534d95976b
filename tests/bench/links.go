package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// A link joins a generator and a forwarder through shared memory.
type link struct {
	name, title string
	// devices returns each end's device, for sockets in dir.
	devices func(dir string) (generator, forwarder string)
	// The generators' further keys: each program's fastest for this kind of link.
	ourKeys, dpdkKeys string
	dpdkLongKeys      string // instead of dpdkKeys, for frames of over longFrame bytes
	// bursts is how many of the forwarder's bursts a generator sends at once, if more than one.
	bursts int
	wanted string // behind our generator
}

const longFrame = 256

func memifDevices(dir string) (client, server string) {
	device := "net_memif0,socket=" + dir + ",role="
	return device + "client", device + "server"
}

func vhostDevices(dir string) (frontEnd, backEnd string) {
	socket := filepath.Join(dir, "vhost")
	return "net_virtio_user0,path=" + socket, "net_vhost0,iface=" + socket
}

var (
	memifLink = link{name: "memif", title: "memif", devices: memifDevices}
	// DPDK's virtio-user always lets the back end see its pool. Ours copies unless told to.
	vhostLink = link{name: "vhost", title: "vhost, split rings", devices: vhostDevices, ourKeys: ",share-pool=1", wanted: "2.4x"}
)

// Each suite changes the forwarder alone. A link's two suites make all four cells
// of generator and forwarder.
func init() {
	const plain = ",mrg_rxbuf=0,in_order=0" // which DPDK's vector path needs
	for i, k := range []link{
		// Both generators are faster with longer bursts. With short frames, DPDK's is fastest
		// copying into buffers that are an odd number of cache lines apart.
		{name: "memif", title: "memif", devices: memifDevices, ourKeys: ",zero-copy=yes,share-pool=yes",
			dpdkKeys: ",bsize=2112", dpdkLongKeys: ",zero-copy=yes", bursts: 4, wanted: "1.5x"},
		vhostLink,
		{name: "vhost-vector", title: "vhost, unmerged split rings", devices: vhostDevices, ourKeys: ",share-pool=1" + plain, dpdkKeys: plain + ",vectorized=1", wanted: "1.1x"},
		{name: "vhost-packed", title: "vhost, packed rings", devices: vhostDevices, ourKeys: ",share-pool=1,packed_vq=1", dpdkKeys: ",packed_vq=1,vectorized=1", wanted: "1.1x"},
	} {
		headline(k.name+"-ours", k.title+", behind gopmd's generator", k.wanted, 20+i, k.roundTrip(gopmd{}, gopmd{}), k.roundTrip(gopmd{}, dpdk{}))
		headline(k.name+"-theirs", k.title+", behind DPDK's generator", "1.1x", 20+i, k.roundTrip(dpdk{}, gopmd{}), k.roundTrip(dpdk{}, dpdk{}))
	}
	register(suite{
		name: "memif-copying", order: 28,
		rows: []row{{title: "memif, behind gopmd's generator with its default settings", unit: "Mpps", wanted: "1.0x"}},
		ours: memifLink.roundTrip(gopmd{}, gopmd{}), reference: memifLink.roundTrip(gopmd{}, dpdk{}),
	})
	private := vhostLink
	private.ourKeys = ""
	register(suite{
		name: "virtio-private", order: 29,
		rows: []row{{title: "virtio-user generator with its default private memory", unit: "Mpps", against: "with share-pool=1"}},
		ours: private.roundTrip(gopmd{}, gopmd{}), reference: vhostLink.roundTrip(gopmd{}, gopmd{}),
	})
}

func (k link) ends(l *lab, generator server) (generating, forwarding end, err error) {
	dir, err := os.MkdirTemp(l.dir, "") // DPDK does not replace the socket of a run that was killed
	generating.vdev, forwarding.vdev = k.devices(dir)
	switch {
	case generator != dpdk{}:
		generating.vdev += k.ourKeys
	case l.size > longFrame:
		generating.vdev += cmp.Or(k.dpdkLongKeys, k.dpdkKeys)
	default:
		generating.vdev += k.dpdkKeys
	}
	return generating, forwarding, err
}

func (k link) roundTrip(generator, forwarder server) measure {
	return single(func(l *lab) (float64, error) {
		generating, forwarding, err := k.ends(l, generator)
		if err != nil {
			return 0, err
		}
		if k.bursts > 1 {
			generating.args = []string{fmt.Sprint("--burst=", k.bursts*l.burst)}
		}
		return l.roundTrip(generator, forwarder, generating, forwarding)
	})
}

package main

import (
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
	wanted            string // behind our generator
}

func memifDevices(dir string) (client, server string) {
	device := "net_memif0,socket=" + dir + ",role="
	return device + "client", device + "server"
}

func vhostDevices(dir string) (frontEnd, backEnd string) {
	socket := filepath.Join(dir, "vhost")
	return "net_virtio_user0,path=" + socket, "net_vhost0,iface=" + socket
}

var (
	memifLink = link{name: "memif", title: "memif", devices: memifDevices, wanted: "1.5x"}
	// DPDK's virtio-user always lets the back end see its pool. Ours copies unless told to.
	vhostLink = link{name: "vhost", title: "vhost, split rings", devices: vhostDevices, ourKeys: ",share-pool=1", wanted: "1.1x"}
)

// Each suite changes the forwarder alone. A link's two suites make all four cells
// of generator and forwarder.
func init() {
	const plain = ",mrg_rxbuf=0,in_order=0" // which DPDK's vector path needs
	for i, k := range []link{
		memifLink,
		vhostLink,
		{name: "vhost-vector", title: "vhost, unmerged split rings", devices: vhostDevices, ourKeys: ",share-pool=1" + plain, dpdkKeys: plain + ",vectorized=1", wanted: "1.1x"},
		{name: "vhost-packed", title: "vhost, packed rings", devices: vhostDevices, ourKeys: ",share-pool=1,packed_vq=1", dpdkKeys: ",packed_vq=1,vectorized=1", wanted: "1.1x"},
	} {
		headline(k.name+"-ours", k.title+", behind gopmd's generator", k.wanted, 20+i, k.roundTrip(gopmd{}, gopmd{}), k.roundTrip(gopmd{}, dpdk{}))
		headline(k.name+"-theirs", k.title+", behind DPDK's generator", "1.1x", 20+i, k.roundTrip(dpdk{}, gopmd{}), k.roundTrip(dpdk{}, dpdk{}))
	}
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
	if generator == (dpdk{}) {
		generating.vdev += k.dpdkKeys
	} else {
		generating.vdev += k.ourKeys
	}
	return generating, forwarding, err
}

func (k link) roundTrip(generator, forwarder server) measure {
	return single(func(l *lab) (float64, error) {
		generating, forwarding, err := k.ends(l, generator)
		if err != nil {
			return 0, err
		}
		return l.roundTrip(generator, forwarder, generating, forwarding)
	})
}

package main

import (
	"os"
	"path/filepath"
)

func init() {
	const packed = ",packed_vq=1"
	// DPDK's virtio-user always gives the back end its pool. Ours copies unless told to.
	const shared = ",share-pool=1"
	headline("vhost-private", "vhost round trip, ours with a private pool (the default)", 24, vhostRoundTrip(gopmd{}, gopmd{}, ""), vhostRoundTrip(dpdk{}, dpdk{}, ""))
	headline("vhost", "vhost round trip, shared pool", 25, vhostRoundTrip(gopmd{}, gopmd{}, shared), vhostRoundTrip(dpdk{}, dpdk{}, ""))
	headline("vhost-packed", "vhost round trip, shared pool, packed", 26, vhostRoundTrip(gopmd{}, gopmd{}, shared+packed), vhostRoundTrip(dpdk{}, dpdk{}, packed))
	register(suite{
		name: "vhost-backend", order: 27,
		rows: []row{{title: "vhost, DPDK's virtio-user, only the back end ours", unit: "Mpps", wanted: "1.0x"}},
		ours: vhostRoundTrip(dpdk{}, gopmd{}, ""), reference: vhostRoundTrip(dpdk{}, dpdk{}, ""),
	}, suite{
		name: "vhost-backend-packed", order: 28,
		rows: []row{{title: "vhost, DPDK's virtio-user, only the back end ours, packed", unit: "Mpps", wanted: "1.0x"}},
		ours: vhostRoundTrip(dpdk{}, gopmd{}, packed), reference: vhostRoundTrip(dpdk{}, dpdk{}, packed),
	})
}

func vhostRoundTrip(frontEnd, backEnd program, frontEndKeys string) measure {
	return single(func(l *lab) (float64, error) {
		// DPDK does not replace the socket of a run that was killed.
		dir, err := os.MkdirTemp(l.dir, "")
		if err != nil {
			return 0, err
		}
		socket := filepath.Join(dir, "vhost")
		return l.roundTrip(frontEnd, backEnd, end{vdev: "net_virtio_user0,path=" + socket + frontEndKeys}, end{vdev: "net_vhost0,iface=" + socket})
	})
}

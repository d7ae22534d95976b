package all_test

import (
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	_ "github.com/gopmd/gopmd/pmd/all"
)

func Example() {
	for _, name := range ethdev.Drivers() {
		fmt.Println(name)
	}
	// Output:
	// net_af_packet
	// net_af_xdp
	// net_bonding
	// net_e1000_em
	// net_e1000_igb
	// net_e1000_igb_vf
	// net_ena
	// net_gve
	// net_iavf
	// net_ixgbe
	// net_ixgbe_vf
	// net_memif
	// net_mlx5
	// net_null
	// net_pcap
	// net_ring
	// net_tap
	// net_vhost
	// net_virtio
	// net_virtio_user
	// net_vmxnet3
	// virtio_user
}

// Package all links every driver, of every device class, so that any device on
// a command line can be opened. Import it for its side effects; a program that
// imports only the drivers it needs is smaller. Package sim/all does the same for
// the device models.
package all

import (
	_ "github.com/gopmd/gopmd/pmd/crypto/mlx5crypto"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	_ "github.com/gopmd/gopmd/pmd/hns"
	_ "github.com/gopmd/gopmd/pmd/net/afpacket"
	_ "github.com/gopmd/gopmd/pmd/net/afxdp"
	_ "github.com/gopmd/gopmd/pmd/net/bonding"
	_ "github.com/gopmd/gopmd/pmd/net/e1000"
	_ "github.com/gopmd/gopmd/pmd/net/ena"
	_ "github.com/gopmd/gopmd/pmd/net/gve"
	_ "github.com/gopmd/gopmd/pmd/net/iavf"
	_ "github.com/gopmd/gopmd/pmd/net/ixgbe"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	_ "github.com/gopmd/gopmd/pmd/net/pcap"
	_ "github.com/gopmd/gopmd/pmd/net/ringnet"
	_ "github.com/gopmd/gopmd/pmd/net/tap"
	_ "github.com/gopmd/gopmd/pmd/net/vhost"
	_ "github.com/gopmd/gopmd/pmd/net/virtio"
	_ "github.com/gopmd/gopmd/pmd/net/vmxnet3"
	_ "github.com/gopmd/gopmd/pmd/rdma/mlx5rdma"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	_ "github.com/gopmd/gopmd/pmd/rxe"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
)

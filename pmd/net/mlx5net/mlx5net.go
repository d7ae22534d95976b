// Package mlx5net is the net_mlx5 driver, for the Ethernet ports of ConnectX-4
// and later adapters and of BlueField. It needs no rdma-core.
//
// A port is named by its PCI address. It spreads packets over its queues by
// RSS, checks and finishes TCP and UDP checksums, cuts large TCP packets, and
// inserts and strips VLAN tags, also for packets in tunnels. It runs flow rules in
// the adapter, and takes timestamps there. Frames longer than a buffer arrive chained.
//
// [Options] names the device's keys.
package mlx5net

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/netdev"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName = "net_mlx5"
	maxInline  = 960
)

// Options describes a port. Only Address is required.
type Options struct {
	// Address, such as "0000:03:00.0", is also the port's name. It may name a
	// sub-function or a representor, as for [pci.ParseName].
	Address string
	// StripVLAN (vlan_strip) moves a received frame's 802.1Q tag to [mbuf.Buf.VLAN].
	StripVLAN bool
	// Multicast (multicast, repeated) lists up to 64 groups to receive. If it is
	// empty, all are received.
	Multicast []packet.MAC

	// NoCompression (rxq_cqe_comp_en=0) gives each received frame a whole completion.
	NoCompression bool
	// MultiPacketReceive (mprq_en) has the adapter put many frames in the memory of one
	// descriptor, from which they are copied. It applies if the port has at least
	// MultiPacketQueues (rxqs_min_mprq) receive queues: 12 by default.
	MultiPacketReceive bool
	MultiPacketQueues  int
	// LogStrides (mprq_log_stride_num) and LogStrideSize (mprq_log_stride_size) divide
	// that memory. By default it has 64 strides of 2048 bytes.
	LogStrides, LogStrideSize int
	// LRO (lro) merges received TCP segments. It implies MultiPacketReceive on any number of queues.
	LRO bool
	// LROTimeout (lro_timeout_usec) is how long a segment may wait for the next. It is
	// rounded up to one that the adapter offers.
	LROTimeout time.Duration

	// NoMultiPacket (txq_mpw_en=0) gives each sent packet a request of its own.
	NoMultiPacket bool
	// InlineMin (txq_inline_min) is how many bytes of every sent packet to copy
	// into its request, if more than the adapter demands. It implies NoMultiPacket.
	InlineMin int
	// InlineMax (txq_inline_max) and InlineMultiPacket (txq_inline_mpw) are the
	// longest packets to copy whole into a request of their own and into a shared
	// one: 290 and 268 bytes by default, none if negative, 960 at most. Copying
	// spends CPU time to save the adapter a read.
	InlineMax, InlineMultiPacket int
	// InlineQueues (txqs_min_inline) is how many transmit queues the port must
	// have for those two to apply: 8 by default.
	InlineQueues int
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: mlx5.IDs(), Needs: needs, Limits: readLimits, Open: openArgs})
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Address: args.Name()}
	if _, err := pci.ParseName(o.Address); err != nil {
		return nil, fmt.Errorf("%s: %s takes a PCI address, as in -a 03:00.0", o.Address, driverName)
	}
	if args.Strings("representor") != nil { // the runtime has expanded those of its own devices
		return nil, fmt.Errorf("%s: representor= names several ports; open one of them as in %[1]s_representor_vf0", o.Address)
	}
	args.AllowOctal()
	// A key's zero means none, where an option's means the default. Like DPDK, the
	// driver lowers a length that no request can hold.
	limit := func(key string, dst *int, highest int) {
		n := -1
		if args.Int(key, &n, 0, math.MaxInt32); n == 0 {
			*dst = -1
		} else if n > 0 {
			*dst = min(n, highest)
		}
	}
	multiPacket := true
	args.Bool("txq_mpw_en", &multiPacket)
	o.NoMultiPacket = !multiPacket
	limit("txq_inline_min", &o.InlineMin, maxInline)
	limit("txq_inline_max", &o.InlineMax, maxInline)
	limit("txq_inline_mpw", &o.InlineMultiPacket, maxInline)
	limit("txqs_min_inline", &o.InlineQueues, math.MaxInt32)
	// DPDK's other values choose formats that lack the hash, and we need no such hint.
	compression, microseconds, copied := 1, 0, 0
	args.Int("rxq_cqe_comp_en", &compression, 0, math.MaxUint8)
	args.Bool("mprq_en", &o.MultiPacketReceive)
	limit("rxqs_min_mprq", &o.MultiPacketQueues, math.MaxInt32)
	args.Int("mprq_log_stride_num", &o.LogStrides, prm.MinLogStrides, maxLogStrides)
	args.Int("mprq_log_stride_size", &o.LogStrideSize, prm.MinLogStrideSize, prm.MaxLogStrideSize)
	args.Int("mprq_max_memcpy_len", &copied, 0, math.MaxInt32) // every frame is
	args.Bool("lro", &o.LRO)
	args.Int("lro_timeout_usec", &microseconds, 0, math.MaxUint16)
	o.NoCompression, o.LROTimeout = compression == 0, time.Duration(microseconds)*time.Microsecond
	args.Bool("vlan_strip", &o.StripVLAN)
	for i, text := range args.Strings("multicast") {
		var group packet.MAC
		if group.UnmarshalText([]byte(text)) != nil {
			return nil, fmt.Errorf("%s: multicast group %d is not a MAC address, such as 01:00:5e:00:00:01", o.Address, i+1)
		}
		o.Multicast = append(o.Multicast, group)
	}
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, o, config)
}

// Open opens the Ethernet port of a function. Each receive queue takes
// config.Depth buffers from the pool, 512 by default.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	if len(o.Multicast) > 0 {
		var filter ethdev.Filter
		if config.Filter != nil {
			filter = *config.Filter
		}
		filter.Multicast, config.Filter = slices.Concat(filter.Multicast, o.Multicast), &filter
	}
	return ethdev.NewPort(rt, driverName, o.Address, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		if err := o.check(); err != nil {
			return nil, err
		}
		adapter, err := mlx5.OpenEthernet(rt, o.Address, netdev.ListPorts)
		if err != nil {
			return nil, err
		}
		d := &device{adapter: adapter, options: o, setup: setup}
		return kit.Start(d, d.open)
	})
}

func (o Options) check() error {
	if n := max(o.InlineMin, o.InlineMax, o.InlineMultiPacket); n > maxInline {
		return fmt.Errorf("inlining %d bytes: choose at most %d", n, maxInline)
	}
	if len(o.Multicast) > maxAddresses {
		return fmt.Errorf("%d multicast groups: list at most %d, or none to receive all", len(o.Multicast), maxAddresses)
	}
	for _, group := range o.Multicast {
		if group[0]&1 == 0 {
			return fmt.Errorf("%v is not a multicast group: use one such as 01:00:5e:00:00:01", group)
		}
	}
	return nil
}

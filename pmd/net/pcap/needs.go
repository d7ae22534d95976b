package pcap

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// needs no buffers in rings, as the driver copies. Each file is a queue.
func needs(args *eal.DeviceArgs, _ ethdev.Config) ethdev.Needs {
	return ethdev.Needs{Queues: max(len(args.Strings("rx_pcap")), len(args.Strings("tx_pcap")))}
}

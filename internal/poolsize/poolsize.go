// Package poolsize estimates, from a device's name and keys, how many of a
// pool's buffers it keeps.
package poolsize

import (
	"math"
	"strings"

	"github.com/gopmd/gopmd/eal"
)

const (
	// PerCache is the most that a cache of the default size holds.
	PerCache = 512
	// Spare is a margin for what no estimate covers.
	Spare = 1024

	maxQueues = 1024
)

// Queues returns how many queues a device's keys ask for, and 1 if none do.
func Queues(args *eal.DeviceArgs) int {
	queues := 1
	for _, key := range []string{"queue_count", "qpairs", "queues"} {
		args.Int(key, &queues, 1, maxQueues)
	}
	return max(queues, len(args.Strings("rx_pcap")), len(args.Strings("tx_pcap")))
}

// PerQueue returns the buffers in a queue pair's rings and in one received burst
// of the longest packets.
func PerQueue(args *eal.DeviceArgs, descriptors, burst, dataRoom int) int {
	if isDriver(args, "null") {
		return 0
	}
	longest := math.MaxUint16/dataRoom + 2
	return longest*burst + 2*perRing(args, descriptors)
}

func perRing(args *eal.DeviceArgs, descriptors int) int {
	const deepestDefault = 2048
	switch {
	case isDriver(args, "pcap"), isDriver(args, "af_packet"), isDriver(args, "tap"):
		return 0 // they copy
	case isDriver(args, "memif"):
		zeroCopy, log2Slots := false, 10
		args.Bool("zero-copy", &zeroCopy)
		args.Int("rsize", &log2Slots, 1, 15)
		if !zeroCopy {
			return 0
		}
		return max(1<<log2Slots, descriptors)
	}
	depth := 0
	args.Int("queue_size", &depth, 1, 1<<15)
	return max(depth, descriptors, deepestDefault)
}

func isDriver(args *eal.DeviceArgs, driver string) bool {
	_, name, _ := strings.Cut(strings.ToLower(args.Name()), "_")
	return strings.HasPrefix(name, driver)
}

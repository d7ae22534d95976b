package ethdev

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/poolsize"
	"github.com/gopmd/gopmd/mbuf"
)

// withPool calls open with config, after giving that a pool for the devices if
// it has none. If open fails, such a pool is closed again.
func withPool[T any](rt *eal.Runtime, devices []string, config Config, open func(Config) (T, error)) (opened T, err error) {
	if config.Pool != nil {
		return open(config)
	}
	if err := config.check(); err != nil {
		return opened, err
	}
	config.Pool, err = mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: config.poolSize(devices, rt.Workers()), DataRoom: poolDataRoom})
	if err != nil {
		return opened, fmt.Errorf("making the ports' pool (fewer queues need less, or set Config.Pool): %w", err)
	}
	if opened, err = open(config); err != nil {
		err = errors.Join(err, config.Pool.Close())
	}
	return opened, err
}

const (
	poolDataRoom = 2048
	usualBurst   = 32
	// inHand is a burst and what TxQueue.Buffer holds, with room to spare.
	inHand = 128
)

// poolSize adds up the buffers that can be out at once.
func (c Config) poolSize(devices []string, workers int) int {
	size := poolsize.Spare + workers*poolsize.PerCache + c.ExtraBuffers
	for _, device := range devices {
		if args, err := eal.ParseDeviceArgs(device); err == nil { // or else opening it fails
			queues := max(c.rxQueues(), c.txQueues(), poolsize.Queues(args))
			size += queues * (inHand + poolsize.PerQueue(args, c.Depth, usualBurst, poolDataRoom))
		}
	}
	return size
}

package kit

import (
	"cmp"
	"errors"

	"github.com/gopmd/gopmd/ethdev"
)

// Start ends the function that a driver gives to [ethdev.NewPort]. It calls open,
// and undoes a failure with Stop and Close, which must cope with a device that is
// only partly open.
func Start(device ethdev.Backend, open func() error) (ethdev.Backend, error) {
	if err := open(); err != nil {
		return nil, errors.Join(err, device.Stop(), device.Close())
	}
	return device, nil
}

// Reserve enlarges the pool that [ethdev.NewPort] would make for config, by so many
// buffers for each queue pair. A typed Open calls it if its options keep more
// buffers in rings than Driver.Needs, which sees no options, can know.
func Reserve(config ethdev.Config, perPair int) ethdev.Config {
	pairs := max(cmp.Or(config.RxQueues, config.Queues, 1), cmp.Or(config.TxQueues, config.Queues, 1))
	// Values out of range are left for NewPort or the driver to name.
	if more := int64(pairs) * int64(perPair); config.Pool == nil && config.ExtraBuffers >= 0 && more > 0 && more <= 1<<24 {
		config.ExtraBuffers += int(more)
	}
	return config
}

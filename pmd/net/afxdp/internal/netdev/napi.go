package netdev

import (
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// NETDEV_CMD_NAPI_* and NETDEV_A_NAPI_*.
const (
	commandGet = 11
	commandSet = 14

	attrIfindex       = 1
	attrID            = 2
	attrDeferHardIRQs = 5
	attrFlushTimeout  = 6
)

// Poller is a NAPI instance, which polls a receive queue.
type Poller struct {
	ID       uint32
	Deferred bool // its interrupt is held back after it has had work
}

// Pollers returns an interface's pollers. It takes Linux 6.13.
func Pollers(ifindex int) (pollers []Poller, err error) {
	replies, err := call("netdev", commandGet, unix.NLM_F_DUMP, attr(attrIfindex, uint32(ifindex)))
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		word := func(kind uint16) uint32 {
			if value := find(reply, kind); len(value) == 4 {
				return nl.NativeEndian().Uint32(value)
			}
			return 0
		}
		pollers = append(pollers, Poller{ID: word(attrID), Deferred: word(attrDeferHardIRQs) != 0})
	}
	return pollers, nil
}

// Defer makes a poller that has just had work run next after pause, instead of
// at the next packet. A run that finds nothing ends that, and so does a pause of 0.
func Defer(id uint32, pause time.Duration) error {
	_, err := call("netdev", commandSet, unix.NLM_F_ACK, attr(attrID, id), attr(attrDeferHardIRQs, uint32(min(pause, 1))), attr(attrFlushTimeout, uint32(pause.Nanoseconds())))
	return err
}

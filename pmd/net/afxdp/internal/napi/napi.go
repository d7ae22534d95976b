// Package napi reads and sets how the kernel polls an interface's receive
// queues, through the netdev netlink family (linux/netdev.h, Linux 6.13). It acts
// in the calling thread's network namespace.
package napi

import (
	"time"

	"github.com/vishvananda/netlink"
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

// Instance is one poller.
type Instance struct {
	ID       uint32
	Deferred bool // its interrupt is held back after it has had work
}

// List returns an interface's pollers.
func List(ifindex int) (instances []Instance, err error) {
	replies, err := call(commandGet, unix.NLM_F_DUMP, attr(attrIfindex, uint32(ifindex)))
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		attrs, err := nl.ParseRouteAttrAsMap(reply[nl.SizeofGenlmsg:])
		if err != nil {
			return nil, err
		}
		word := func(kind uint16) uint32 {
			if value := attrs[kind].Value; len(value) == 4 {
				return nl.NativeEndian().Uint32(value)
			}
			return 0
		}
		instances = append(instances, Instance{ID: word(attrID), Deferred: word(attrDeferHardIRQs) != 0})
	}
	return instances, nil
}

// Defer makes a poller that has just had work run next after pause, instead of
// at the next packet. A run that finds nothing ends that.
func Defer(id uint32, pause time.Duration) error {
	_, err := call(commandSet, unix.NLM_F_ACK, attr(attrID, id), attr(attrDeferHardIRQs, 1), attr(attrFlushTimeout, uint32(pause.Nanoseconds())))
	return err
}

func attr(kind int, value uint32) *nl.RtAttr { return nl.NewRtAttr(kind, nl.Uint32Attr(value)) }

func call(command uint8, flags int, attrs ...*nl.RtAttr) ([][]byte, error) {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return nil, err
	}
	request := nl.NewNetlinkRequest(int(family.ID), flags)
	request.AddRawData([]byte{command, uint8(family.Version), 0, 0}) // struct genlmsghdr
	for _, a := range attrs {
		request.AddRawData(a.Serialize())
	}
	socket, err := nl.Subscribe(unix.NETLINK_GENERIC)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := socket.Send(request); err != nil {
		return nil, err
	}
	return receive(socket)
}

// receive stands in for NetlinkRequest.Execute, which stops at the first reply
// because this family's dumps lack NLM_F_MULTI.
func receive(socket *nl.NetlinkSocket) (replies [][]byte, err error) {
	for {
		messages, _, err := socket.Receive()
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR {
				replies = append(replies, m.Data)
			} else if code := int32(nl.NativeEndian().Uint32(m.Data)); code != 0 {
				return nil, unix.Errno(-code)
			} else {
				return replies, nil
			}
		}
	}
}

// Package netdev reads and changes what an XDP program depends on in an
// interface, through the netlink families netdev (linux/netdev.h) and ethtool
// (linux/ethtool_netlink.h). It acts in the calling thread's network namespace.
package netdev

import (
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// find returns the value at the end of a path of nested attributes, or nil.
func find(data []byte, path ...uint16) []byte {
	for _, kind := range path {
		attrs := split(data)
		data = nil
		for _, a := range attrs {
			if a.Attr.Type&nl.NLA_TYPE_MASK == kind {
				data = a.Value
			}
		}
	}
	return data
}

func split(data []byte) []syscall.NetlinkRouteAttr {
	attrs, _ := nl.ParseRouteAttr(data) // the kernel's are well formed
	return attrs
}

func attr(kind int, value uint32) *nl.RtAttr { return nl.NewRtAttr(kind, nl.Uint32Attr(value)) }

func call(familyName string, command uint8, flags int, attrs ...*nl.RtAttr) ([][]byte, error) {
	family, err := netlink.GenlFamilyGet(familyName)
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
// because the netdev family's dumps lack NLM_F_MULTI.
func receive(socket *nl.NetlinkSocket) (replies [][]byte, err error) {
	for {
		messages, _, err := socket.Receive()
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR {
				replies = append(replies, m.Data[nl.SizeofGenlmsg:])
			} else if code := int32(nl.NativeEndian().Uint32(m.Data)); code != 0 {
				return nil, unix.Errno(-code)
			} else {
				return replies, nil
			}
		}
	}
}

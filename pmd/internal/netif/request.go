package netif

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// sockets are netlink sockets for requests, by protocol. Each stays in the
// namespace where it was opened.
type sockets map[int]*nl.SocketHandle

func (s sockets) open(protocol int) error {
	socket, err := nl.Subscribe(protocol)
	if err == nil {
		s[protocol] = &nl.SocketHandle{Socket: socket}
	}
	return err
}

func (s sockets) close() {
	for _, socket := range s {
		socket.Close()
	}
}

// ask sends a request and returns its reply, if it has one.
func (s sockets) ask(protocol, kind int, header nl.NetlinkRequestData, attrs ...*nl.RtAttr) ([]byte, error) {
	request := nl.NewNetlinkRequest(kind, unix.NLM_F_ACK)
	request.Sockets = s
	request.AddData(header)
	for _, attr := range attrs {
		request.AddData(attr)
	}
	replies, err := request.Execute(protocol, 0)
	if len(replies) == 0 {
		return nil, err
	}
	return replies[0], err
}

// attribute returns a 32-bit attribute, or 0 if it is absent.
func attribute(attrs []byte, kind uint16) uint32 {
	parsed, _ := nl.ParseRouteAttrAsMap(attrs) // malformed ones are absent
	if value := parsed[kind].Value; len(value) == 4 {
		return nl.NativeEndian().Uint32(value)
	}
	return 0
}

package netdev

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// getPorts is RDMA_NLDEV_CMD_PORT_GET.
const getPorts = nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT | 5

// ListPorts is an mlx5.PortLister. Sysfs does not say which port a representor has.
func ListPorts(device string) (map[uint32]string, error) {
	link, err := netlink.RdmaLinkByName(device)
	if err != nil {
		return nil, fmt.Errorf("finding RDMA device %s: %w", device, err)
	}
	request := nl.NewNetlinkRequest(getPorts, unix.NLM_F_ACK|unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(link.Attrs.Index)))
	answers, err := request.Execute(unix.NETLINK_RDMA, 0)
	if err != nil {
		return nil, fmt.Errorf("listing the ports of %s: %w", device, err)
	}
	ports := map[uint32]string{}
	for _, answer := range answers {
		attributes, err := nl.ParseRouteAttrAsMap(answer)
		if err != nil {
			return nil, fmt.Errorf("listing the ports of %s: %w", device, err)
		}
		if port := attributes[nl.RDMA_NLDEV_ATTR_PORT_INDEX].Value; len(port) == 4 {
			ports[nl.NativeEndian().Uint32(port)] = unix.ByteSliceToString(attributes[nl.RDMA_NLDEV_ATTR_NDEV_NAME].Value)
		}
	}
	return ports, nil
}

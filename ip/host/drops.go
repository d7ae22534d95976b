package host

import "github.com/gopmd/gopmd/reassembly"

// reason says why the host dropped a packet.
type reason uint8

const (
	keep reason = iota
	dropOtherHost
	dropVLAN
	dropNotIP
	dropBadHeader
	dropTruncated
	dropBadDiscovery
	dropMartianSource
	dropMartianDestination
	dropLinkLocal
	dropGroup
	dropNoService
	dropNoRoute
	dropTimeExceeded
	dropTooBig
	dropNotFragmented
	dropNoNeighbour
	dropNeighboursFull
	dropHoldFull
	dropNoBuffer
	dropUnsentAtExit
	dropFragment // and one more for each reassembly.Reason after the first

	dropReasons = dropFragment + reason(reassembly.NoRoom) + 1
)

var reasonNames = [dropReasons]string{
	dropOtherHost:          "other_host",
	dropVLAN:               "vlan",
	dropNotIP:              "not_ip",
	dropBadHeader:          "bad_header",
	dropTruncated:          "truncated",
	dropBadDiscovery:       "bad_discovery",
	dropMartianSource:      "martian_source",
	dropMartianDestination: "martian_destination",
	dropLinkLocal:          "link_local",
	dropGroup:              "multicast_or_broadcast",
	dropNoService:          "no_service",
	dropNoRoute:            "no_route",
	dropTimeExceeded:       "time_exceeded",
	dropTooBig:             "too_big",
	dropNotFragmented:      "not_fragmented",
	dropNoNeighbour:        "no_neighbour",
	dropNeighboursFull:     "neighbours_full",
	dropHoldFull:           "hold_full",
	dropNoBuffer:           "no_buffer",
	dropUnsentAtExit:       "unsent_at_exit",
}

func (why reason) String() string {
	if why >= dropFragment {
		return "fragment_" + reassembly.Reason(why-dropFragment).String()
	}
	return reasonNames[why]
}

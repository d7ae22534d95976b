package netif

import (
	"errors"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// OnChange has changed called, on another goroutine and one call at a time, after
// State has changed. It may call any method but OnChange and Close, and must not
// wait for a lock that is held around those two.
func (i *Interface) OnChange(changed func()) {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	i.changed = changed
}

// follow subscribes before the first reading, so that no change falls in between.
func (i *Interface) follow() error {
	if err := i.requests.open(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	events, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
	if err != nil {
		return err
	}
	return i.listen(events, i.noteLinkEvent)
}

// listen takes over events, reads the state, and does so again after each event
// that note finds relevant. Events are only hints, since a setter may already have
// read something newer. Lost ones (ENOBUFS) therefore need nothing but a reading,
// once the socket is empty: until then Linux drops more without saying so.
func (i *Interface) listen(events *nl.NetlinkSocket, note func(syscall.NetlinkMessage) bool) error {
	i.mu.Lock()
	i.events = append(i.events, events)
	i.mu.Unlock()
	if err := i.update(); err != nil {
		return err
	}
	i.listeners.Go(func() {
		for stale := false; ; {
			messages, _, err := events.Receive()
			if i.closed.Load() {
				return
			}
			stale = stale || err != nil
			for _, m := range messages {
				stale = note(m) || stale
			}
			if stale && !readable(events) {
				stale = false
				_ = i.update() // the last state stands until the next event
				i.notify()
			}
		}
	})
	return nil
}

func readable(socket *nl.NetlinkSocket) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(socket.GetFd()), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

func (i *Interface) update() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.refresh()
}

func (i *Interface) notify() {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	if s := i.State(); s != i.notified && i.changed != nil {
		i.notified = s
		i.changed()
	}
}

func (i *Interface) noteLinkEvent(m syscall.NetlinkMessage) (relevant bool) {
	if len(m.Data) < unix.SizeofIfInfomsg {
		return false
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.tap != nil && i.tap.moved { // any event puts off recheckMoved, so it stands in for that
		return true
	}
	header := nl.DeserializeIfInfomsg(m.Data)
	if int(header.Index) != i.Index || i.closed.Load() {
		return false
	}
	switch {
	case m.Header.Type != unix.RTM_DELLINK || header.Family != unix.AF_UNSPEC:
		// A bridge sends RTM_DELLINK too, in its own family, for a port that leaves.
	case i.tap == nil: // sockets have lost it, even if it is back under the same index
		i.markGone()
	default:
		if last, err := netlink.LinkDeserialize(nil, m.Data); err == nil {
			i.noteDrops(last)
		}
		i.noteMove()
	}
	return true
}

// FollowQueues makes State count the queues in use, as ethtool -L sets them. Call
// it once, in the namespace of Open. Before Linux 5.7, or without
// CONFIG_ETHTOOL_NETLINK, it changes nothing.
func (i *Interface) FollowQueues() error { return i.Error("following its queues", i.followQueues()) }

func (i *Interface) followQueues() error {
	family, err := netlink.GenlFamilyGet(unix.ETHTOOL_GENL_NAME)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	i.mu.Lock()
	if err = i.requests.open(unix.NETLINK_GENERIC); err == nil {
		i.ethtool = family.ID
	}
	i.mu.Unlock()
	if err != nil {
		return err
	}
	events, err := nl.Subscribe(unix.NETLINK_GENERIC)
	if err != nil {
		return err
	}
	for _, group := range family.Groups {
		if group.Name != unix.ETHTOOL_MCGRP_MONITOR_NAME {
			continue
		}
		if err := unix.SetsockoptInt(events.GetFd(), unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, int(group.ID)); err != nil {
			events.Close()
			return err
		}
	}
	return i.listen(events, func(m syscall.NetlinkMessage) bool {
		return len(m.Data) > 0 && m.Data[0] == unix.ETHTOOL_MSG_CHANNELS_NTF
	})
}

// channels returns the queues in use, or zeros if Linux does not tell. It needs mu.
func (i *Interface) channels() (rx, tx int) {
	if i.ethtool == 0 {
		return 0, 0
	}
	device := nl.NewRtAttr(unix.ETHTOOL_A_CHANNELS_HEADER|unix.NLA_F_NESTED, nil)
	device.AddRtAttr(unix.ETHTOOL_A_HEADER_DEV_INDEX, nl.Uint32Attr(uint32(i.Index)))
	reply, err := i.requests.ask(unix.NETLINK_GENERIC, int(i.ethtool), genlHeader{unix.ETHTOOL_MSG_CHANNELS_GET, unix.ETHTOOL_GENL_VERSION}, device)
	if err != nil || len(reply) < unix.GENL_HDRLEN {
		return 0, 0
	}
	count := func(kind uint16) int { return int(attribute(reply[unix.GENL_HDRLEN:], kind)) }
	combined := count(unix.ETHTOOL_A_CHANNELS_COMBINED_COUNT)
	return combined + count(unix.ETHTOOL_A_CHANNELS_RX_COUNT), combined + count(unix.ETHTOOL_A_CHANNELS_TX_COUNT)
}

// genlHeader is struct genlmsghdr. nl.Genlmsg leaves the reserved bytes
// undefined, and Linux may refuse those.
type genlHeader [unix.GENL_HDRLEN]byte

func (h genlHeader) Len() int          { return len(h) }
func (h genlHeader) Serialize() []byte { return h[:] }

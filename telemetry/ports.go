package telemetry

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/ethdev"
)

// portNumber is what strtoul takes of the parameters. DPDK ignores the rest.
var portNumber = regexp.MustCompile(`^(0[xX][[:xdigit:]]+|0[0-7]*|[0-9]+)`)

// portCommand makes a command of f, which gets the parameters after the port's number.
func portCommand[T any](s *Server, help string, f func(port *ethdev.Port, rest string) T) command {
	return newCommand(help, func(params string) (none T, err error) {
		digits := portNumber.FindString(params)
		id, err := strconv.ParseUint(digits, 0, 16)
		if err != nil {
			return none, err
		}
		for _, port := range ethdev.Ports(s.rt) {
			if port.ID() == uint16(id) {
				return f(port, params[len(digits):]), nil
			}
		}
		return none, errNotFound
	})
}

func (s *Server) portList(string) ([]uint16, error) {
	ids := []uint16{}
	for _, port := range ethdev.Ports(s.rt) {
		ids = append(ids, port.ID())
	}
	return ids, nil
}

type portInfo struct {
	Name       string `json:"name"`
	State      int    `json:"state"`
	RxQueues   int    `json:"nb_rx_queues"`
	TxQueues   int    `json:"nb_tx_queues"`
	ID         uint16 `json:"port_id"`
	MTU        int    `json:"mtu"`
	BufferSize int    `json:"rx_mbuf_size_min"`
	MAC        string `json:"mac_addr"`
	Started    int    `json:"dev_started"`
	Configured int    `json:"dev_configured"`
	RxStates   []int  `json:"rxq_state"`
	TxStates   []int  `json:"txq_state"`
}

func describePort(port *ethdev.Port, _ string) portInfo {
	const yes = 1 // an open port is always what DPDK calls attached and configured
	started := yes
	if port.Stopped() {
		started = 0
	}
	info, pool := port.Info(), port.Pool()
	rx, tx := port.QueueCounts()
	return portInfo{
		Name: port.Name(), ID: port.ID(), MTU: info.MTU, MAC: strings.ToUpper(info.MAC.String()),
		RxQueues: rx, TxQueues: tx, BufferSize: pool.Headroom() + pool.DataRoom(),
		State: yes, Started: started, Configured: yes,
		RxStates: slices.Repeat([]int{started}, rx), TxStates: slices.Repeat([]int{started}, tx),
	}
}

type linkStatus struct {
	Status string `json:"status"`
	Speed  *int   `json:"speed,omitempty"`
	Duplex string `json:"duplex,omitempty"`
	Reason string `json:"reason,omitempty"` // not in DPDK
}

func describeLink(port *ethdev.Port, _ string) linkStatus {
	link := port.Link()
	if !link.Up {
		return linkStatus{Status: "DOWN", Reason: link.Reason}
	}
	return linkStatus{Status: "UP", Speed: &link.Mbps, Duplex: "full-duplex"}
}

// basicQueues is DPDK's RTE_ETHDEV_QUEUE_STAT_CNTRS, and the least length of an array.
const basicQueues = 16

type basicStats struct {
	RxPackets uint64 `json:"ipackets"`
	TxPackets uint64 `json:"opackets"`
	RxBytes   uint64 `json:"ibytes"`
	TxBytes   uint64 `json:"obytes"`
	RxMissed  uint64 `json:"imissed"`
	RxErrors  uint64 `json:"ierrors"`
	TxErrors  uint64 `json:"oerrors"`
	RxNoBuf   uint64 `json:"rx_nombuf"`

	QueueRxPackets []uint64 `json:"q_ipackets"`
	QueueTxPackets []uint64 `json:"q_opackets"`
	QueueRxBytes   []uint64 `json:"q_ibytes"`
	QueueTxBytes   []uint64 `json:"q_obytes"`
	QueueRxErrors  []uint64 `json:"q_errors"`
}

// readCounters reads the queues first, so that none is ahead of the total.
func readCounters(port *ethdev.Port) (total ethdev.Stats, queues []ethdev.Stats) {
	rx, tx := port.QueueCounts()
	for i := range max(rx, tx) {
		queues = append(queues, port.QueueStats(i))
	}
	return port.Stats(), queues
}

func (s *Server) basicCounters(port *ethdev.Port, _ string) basicStats {
	total, queues := readCounters(port)
	b := basicStats{RxPackets: total.RxPackets, TxPackets: total.TxPackets, RxBytes: total.RxBytes, TxBytes: total.TxBytes,
		RxMissed: total.RxMissed, RxErrors: total.RxErrors, TxErrors: total.TxDropped, RxNoBuf: total.RxNoBuf}
	for _, array := range []*[]uint64{&b.QueueRxPackets, &b.QueueTxPackets, &b.QueueRxBytes, &b.QueueTxBytes, &b.QueueRxErrors} {
		*array = make([]uint64, max(len(queues), basicQueues))
	}
	for i, q := range queues {
		b.QueueRxPackets[i], b.QueueRxBytes[i], b.QueueRxErrors[i] = q.RxPackets, q.RxBytes, q.RxMissed+q.RxErrors
		b.QueueTxPackets[i], b.QueueTxBytes[i] = q.TxPackets, q.TxBytes
	}
	return b
}

// DropsSuffix follows a drop reason's name in /ethdev/xstats, as in "tx_full_drops".
const DropsSuffix = "_drops"

// ambiguous matches a device's counter that would be taken for a reason's or a queue's.
var ambiguous = regexp.MustCompile(DropsSuffix + `$|^[rt]x_q[0-9]+_(packets|bytes|errors)$`)

type counter struct {
	name  string
	value uint64
}

// counters is a JSON object that keeps its order, so that a reply that is cut
// loses queues, never totals.
type counters []counter

func (list counters) MarshalJSON() ([]byte, error) {
	members := make([]string, len(list))
	for i, c := range list {
		members[i] = fmt.Sprintf("%q:%d", c.name, c.value)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func (s *Server) extendedCounters(port *ethdev.Port, options string) counters {
	total, queues := readCounters(port)
	list := counters{
		{"rx_good_packets", total.RxPackets}, {"tx_good_packets", total.TxPackets},
		{"rx_good_bytes", total.RxBytes}, {"tx_good_bytes", total.TxBytes},
		{"rx_missed_errors", total.RxMissed}, {"rx_errors", total.RxErrors},
		{"tx_errors", total.TxDropped}, {"rx_mbuf_allocation_errors", total.RxNoBuf},
	}
	for _, reason := range ethdev.DropReasons() {
		list = append(list, counter{reason.String() + DropsSuffix, total.Drops[reason]})
	}
	device := port.DeviceCounters()
	for _, name := range slices.Sorted(maps.Keys(device)) {
		c := counter{name, device[name]}
		if ambiguous.MatchString(name) || slices.ContainsFunc(list, func(c counter) bool { return c.name == name }) {
			c.name += "_device"
		}
		list = append(list, c)
	}
	rx, tx := port.QueueCounts()
	for i, q := range queues {
		in, out := fmt.Sprint("rx_q", i), fmt.Sprint("tx_q", i)
		if i < rx {
			list = append(list, counters{{in + "_packets", q.RxPackets}, {in + "_bytes", q.RxBytes}, {in + "_errors", q.RxMissed + q.RxErrors}}...)
		}
		if i < tx {
			list = append(list, counters{{out + "_packets", q.TxPackets}, {out + "_bytes", q.TxBytes}}...)
		}
	}
	if strings.EqualFold(strings.Join(strings.Fields(options), ""), ",hide_zero=true") {
		list = slices.DeleteFunc(list, func(c counter) bool { return c.value == 0 })
	}
	return list
}

package vmxnet3

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	watchPeriod = 100 * time.Millisecond
	maxGroups   = 256 // beyond this, all multicast passes
	hashUDP     = packet.HashUDPv4 | packet.HashUDPv6
)

var (
	_ ethdev.MTUSetter     = (*device)(nil)
	_ ethdev.MACSetter     = (*device)(nil)
	_ ethdev.FilterSetter  = (*device)(nil)
	_ ethdev.RSSSetter     = (*device)(nil)
	_ ethdev.CounterReader = (*device)(nil)
	_ ethdev.DropCounter   = (*device)(nil)
)

func (d *device) fail(cause error) { d.Fail(cause, &d.setup) }

// answering tells whether commands have reached the device, as most have no result.
func (d *device) answering() error {
	if d.registers.Read32(regRevision) == gone {
		return cmp.Or(d.registers.Err(), errGone)
	}
	return nil
}

// check follows the link, and looks for stopped queues (vmxnet3_process_events).
func (d *device) check() error {
	events := le32(barrier.LoadAcquire32(wordAt(d.shared, sharedEvents)))
	if events != 0 {
		d.registers.Write32(regEvents, events)
	}
	if events&eventQueueErrors != 0 {
		d.command(cmdQueueStatus)
		var code uint32
		for i := range len(d.tx) + len(d.rx) {
			if queue := d.queue(i); queue[queueStopped] != 0 {
				code = le.Uint32(queue[queueError:])
			}
		}
		return fmt.Errorf("the device stopped a queue with error %#x: stop the port and start it again", code)
	}
	switch state := d.query(cmdGetLink); {
	case state == gone:
		return cmp.Or(d.registers.Err(), errGone)
	case state&1 == 0:
		d.Record(ethdev.Link{Reason: "the hypervisor has disconnected the adapter"}, d.setup.Changed)
	default:
		d.Record(ethdev.Link{Up: true, Mbps: int(state >> 16)}, d.setup.Changed)
	}
	return nil
}

func (d *device) SetMAC(mac packet.MAC) error {
	d.registers.Write32(regMACLow, le.Uint32(mac[:]))
	d.registers.Write32(regMACHigh, uint32(le.Uint16(mac[4:])))
	if err := d.answering(); err != nil {
		return err
	}
	return d.Settings.SetMAC(mac)
}

// SetFilter follows vmxnet3_set_mc. The device has one unicast address. VLANs are left to software.
func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	mode, vlans, listed := uint32(modeUnicast|modeBroadcast), byte(0xff), 0
	if f.Promiscuous || len(f.Unicast) > 0 {
		mode, vlans = mode|modePromiscuous, 0 // with which every VLAN passes
	}
	if f.AllMulticast || len(f.Multicast) > maxGroups {
		mode |= modeAllMulticast
	} else if len(f.Multicast) > 0 {
		mode |= modeGroups
		table, _ := d.control.Area(0, groupsArea)
		for _, group := range f.Multicast {
			listed += copy(table[listed:], group[:])
		}
	}
	le.PutUint32(d.shared[sharedRxMode:], mode)
	le.PutUint16(d.shared[sharedGroupsLen:], uint16(listed))
	copy(d.shared[sharedVLANs:], bytes.Repeat([]byte{vlans}, vlanTableLen))
	d.command(cmdUpdateRxMode)
	d.command(cmdUpdateVLANs)
	d.command(cmdUpdateGroups)
	exact = f.Promiscuous || len(f.Unicast) == 0 && (f.AllMulticast || len(f.Multicast) <= maxGroups)
	return exact && len(f.VLANs) == 0, d.answering()
}

// The fields by their bits in UPT1_RSSConf.hashType, and in Vmxnet3_RSSField.
var (
	hashTypes       = []packet.HashFields{packet.HashIPv4, packet.HashTCPv4, packet.HashIPv6, packet.HashTCPv6}
	transportHashes = []packet.HashFields{packet.HashTCPv4, packet.HashTCPv6, packet.HashUDPv4, packet.HashUDPv6}
)

func hashBits(order []packet.HashFields, fields packet.HashFields) (set uint32) {
	for bit, field := range order {
		if fields&field != 0 {
			set |= 1 << bit
		}
	}
	return set
}

// describeRSS writes the settings that the device reads when it is activated, which is
// its only chance to take a key. It returns the fields that the revision can hash.
func (d *device) describeRSS() packet.HashFields {
	offered := packet.HashAll
	if d.revision < 4 {
		offered &^= hashUDP
	}
	d.rss = kit.EvenRSS(d.setup.RxQueues, rssLen-rssTable, offered)
	if wanted := d.setup.RSS; wanted != nil { // the port refuses what is wrong with it
		copy(d.rss.Key, wanted.Key)
		d.rss.Fields = cmp.Or(wanted.Fields&offered, offered)
	}
	conf, address := d.control.Area(0, rssArea)
	le.PutUint16(conf[rssTypes:], uint16(hashBits(hashTypes, d.rss.Fields)))
	le.PutUint16(conf[rssFunction:], toeplitz)
	le.PutUint16(conf[rssKeySize:], uint16(copy(conf[rssKey:rssTable], d.rss.Key)))
	le.PutUint16(conf[rssTableSize:], uint16(len(d.rss.Table)))
	d.writeTable(d.rss.Table)
	d.shared[sharedFeatures] |= featureRSS
	le.PutUint32(d.shared[sharedRSSVersion:], 1)
	le.PutUint32(d.shared[sharedRSSLen:], rssLen)
	le.PutUint64(d.shared[sharedRSS:], address)
	return offered
}

func (d *device) writeTable(table []uint16) {
	conf, _ := d.control.Area(0, rssArea)
	for i, queue := range table {
		conf[rssTable+i] = uint8(queue)
	}
}

// setTransportHashes asks for the wanted fields, and notes those that the device took (vmxnet3_init_rssfields).
func (d *device) setTransportHashes() {
	le.PutUint32(d.shared[sharedArgument:], hashBits(transportHashes, d.rss.Fields))
	d.command(cmdSetRSSFields)
	taken := d.query(cmdGetRSSFields)
	for bit, field := range transportHashes {
		if d.rss.Fields &^= field; taken&(1<<bit) != 0 {
			d.rss.Fields |= field
		}
	}
}

func (d *device) RSS() ethdev.RSS { return d.rss }

// SetRSS changes what Linux's driver can: the table, and whether UDP's ports are hashed.
func (d *device) SetRSS(rss ethdev.RSS) error {
	changed := rss.Fields ^ d.rss.Fields
	if changed&^hashUDP != 0 || !bytes.Equal(rss.Key, d.rss.Key) {
		return fmt.Errorf("the device takes a key, and fields for IP and TCP, only from Config.RSS: %w", errors.ErrUnsupported)
	}
	return kit.Change(&d.rss, rss, func() error {
		wanted := d.rss.Fields
		if changed != 0 {
			d.setTransportHashes()
		}
		if d.rss.Fields != wanted {
			return cmp.Or(d.answering(), fmt.Errorf("the device declines RSS fields %#x: %w", uint32(wanted), errors.ErrUnsupported))
		}
		d.writeTable(d.rss.Table)
		d.command(cmdUpdateRSS)
		return d.answering()
	})
}

// The fields of UPT1_TxStats and UPT1_RxStats.
var (
	txCounters = []string{
		"tx_tso_packets", "tx_tso_bytes", "tx_unicast_packets", "tx_unicast_bytes", "tx_multicast_packets", "tx_multicast_bytes",
		"tx_broadcast_packets", "tx_broadcast_bytes", "tx_errors", "tx_discards",
	}
	rxCounters = []string{
		"rx_lro_packets", "rx_lro_bytes", "rx_unicast_packets", "rx_unicast_bytes", "rx_multicast_packets", "rx_multicast_bytes",
		"rx_broadcast_packets", "rx_broadcast_bytes", "rx_out_of_buffers", "rx_errors",
	}
)

// Counters adds up those of the queues.
func (d *device) Counters() map[string]uint64 {
	if !d.stopped {
		d.command(cmdGetStats)
	}
	totals, names := map[string]uint64{}, txCounters
	for i := range len(d.tx) + len(d.rx) {
		if i == len(d.tx) {
			names = rxCounters
		}
		for field, name := range names {
			totals[name] += le.Uint64(d.queue(i)[queueStats+8*field:])
		}
	}
	return totals
}

// Drops leaves out receive errors, which the queues count from their completions.
func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.Counters()["rx_out_of_buffers"]}
}

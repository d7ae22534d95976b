package ena

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

func (d *device) SetMTU(mtu int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := kit.Change(&d.mtu, mtu, d.applyMTU)
	d.info.MTU = d.mtu
	return err
}

func (d *device) applyMTU() error { return d.set(featureMTU, nil, words(uint32(max(d.mtu, minMTU)))) }

// RSS needs no lock: only SetRSS changes the settings.
func (d *device) RSS() ethdev.RSS { return d.rss }

func (d *device) SetRSS(rss ethdev.RSS) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return kit.Change(&d.rss, rss, d.applyRSS)
}

// applyRSS follows DPDK's ena_rss.c. A device may keep its key or its fields to itself.
func (d *device) applyRSS() error {
	const tableLog = 7
	var table []byte
	for _, queue := range d.rss.Table[:1<<tableLog] {
		table = append(table, words(uint32(d.rx[queue].index))...)
	}
	if err := optional(d.set(featureTable, table, words(0, tableLog, math.MaxUint32))); err != nil {
		return err
	}
	err := d.applyKey()
	if d.ownKey = err == nil; optional(err) != nil {
		return err
	}
	if err = d.applyFields(); errors.Is(err, errors.ErrUnsupported) && d.rss.Fields != packet.HashAll {
		return fmt.Errorf("this device cannot hash those fields: %w", errors.ErrUnsupported)
	}
	return optional(err)
}

// applyKey asks first, as ena_com_fill_hash_function does, because a device may have only CRC32.
func (d *device) applyKey() error {
	const toeplitz = 1 << 1
	key := slices.Clone(d.rss.Key)
	slices.Reverse(key)
	control := append(words(uint32(len(key)/4), 0), key...)
	if functions, err := d.feature(opGetFeature, featureHashFunction, 0, slices.Clone(control), nil); err != nil {
		return err
	} else if functions.u32(0)&toeplitz == 0 {
		return errors.ErrUnsupported
	}
	return d.set(featureHashFunction, control, words(0, toeplitz))
}

// applyFields selects only what the device supports, as ena_com_set_default_hash_ctrl does.
func (d *device) applyFields() error {
	const addresses, ports, selectedAt = 0x0c, 0x30, 64
	control := make(message, 256) // struct ena_admin_feature_rss_hash_control
	if _, err := d.feature(opGetFeature, featureHashInput, 0, control, nil); err != nil {
		return err
	}
	clear(control[selectedAt:])
	v4, v6 := packet.HashIPv4, packet.HashIPv6
	for i, kind := range [][2]packet.HashFields{{v4, packet.HashTCPv4}, {v4, packet.HashUDPv4}, {v6, packet.HashTCPv6}, {v6, packet.HashUDPv6}, {v4}, {v6}, {v4}} {
		fields := 0
		if d.rss.Fields&kind[1] != 0 {
			fields = addresses | ports
		} else if d.rss.Fields&kind[0] != 0 {
			fields = addresses
		}
		if control[selectedAt+4*i] = byte(fields); fields&^control.u16(4*i) != 0 {
			return errors.ErrUnsupported
		}
	}
	return d.set(featureHashInput, control, nil)
}

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.rxMissed.Load(), ethdev.TxLinkDown: d.txLost.Load()}
}

// Counters has the names that ethtool shows for the allowances.
func (d *device) Counters() map[string]uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	counters := map[string]uint64{"resets": d.resets.Load()}
	read := func(kind uint32, names ...string) {
		if reply, err := d.statistics(kind); err == nil {
			for i, name := range names {
				counters[name] = reply.u64(8 * i)
			}
		}
	}
	if read(statsBasic, "tx_bytes", "tx_packets", "rx_bytes", "rx_packets", "rx_drops", "tx_drops", "rx_overruns"); d.can.allowances {
		read(statsAllowances, "bw_in_allowance_exceeded", "bw_out_allowance_exceeded", "pps_allowance_exceeded",
			"conntrack_allowance_exceeded", "linklocal_allowance_exceeded")
	}
	return counters
}

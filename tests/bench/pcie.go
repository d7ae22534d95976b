package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
)

// This file has the ConnectX model count the PCIe traffic of forwarding a packet.

// pcieSettings are given to both sides alike.
var pcieSettings = []struct {
	title, keys  string
	frame, burst int
}{
	{"60-byte frames", "", 60, 32},
	{"60-byte frames in bursts of 8", "", 60, 8},
	{"60-byte frames, multi-packet receive and inlining", ",mprq_en=1,rxqs_min_mprq=1,txqs_min_inline=0", 60, 32},
	{"1514-byte frames", "", 1514, 32},
}

// pciePackets are enough to go round the rings many times.
const pciePackets = 1 << 13

func init() {
	var rows []row
	for _, s := range pcieSettings {
		for _, unit := range []string{"bytes", "transactions"} {
			rows = append(rows, row{title: "PCIe " + unit + " a packet, " + s.title, unit: unit, against: "DPDK 24.11", wanted: "1x", lowerIsBetter: true})
		}
	}
	var counts [2][]float64
	register(suite{
		name: "mlx5-pcie", order: 60, rows: rows, rounds: 1,
		prepare:   func(l *lab) error { return l.asTest(func(t testing.TB) { counts = countPCIe(t, l) }) },
		ours:      func(*lab) ([]float64, error) { return counts[0], nil },
		reference: func(*lab) ([]float64, error) { return counts[1], nil },
	})
}

// countPCIe returns the value of each row, for us and for DPDK.
func countPCIe(t testing.TB, l *lab) (counts [2][]float64) {
	var programs []string
	for _, s := range pcieSettings {
		all := nic{ourKeys: s.keys, dpdkKeys: s.keys}.programs(s.burst)
		programs = append(programs, all[0], all[2])
	}
	adapter := mlx5
	adapter.hurried = true // DPDK 24.11 has hung in stopping its port, while QEMU counted instructions
	adapter.run(t, l, programs, func(i int, r rig, _ *monitor) error {
		s, mill := pcieSettings[i/2], r.(*treadmill)
		mill.load(s.frame, s.burst)
		bytes, transactions, err := mill.countTraffic(strings.Contains(s.keys, "mprq_en"))
		counts[i%2] = append(counts[i%2], bytes, transactions)
		return err
	})
	return counts
}

// awaitAligned is awaitForwarding, and then uses up the strides that its probes left of a
// descriptor. Otherwise their number, which varies, would decide where bursts are split.
func (m *treadmill) awaitAligned(model *mlx5model.Model) error {
	const strides = 64 // both sides' default
	before := model.Usage().Strided
	if err := m.awaitForwarding(); err != nil {
		return err
	}
	var due int
	m.bus.Do(func() {
		due = int((before - model.UsageInside().Strided) % strides)
		m.receive(due)
	})
	if !m.await(10*time.Millisecond, func() bool { due -= len(m.sent()); return due <= 0 }) {
		return errors.New("frames stopped coming back")
	}
	return nil
}

func (m *treadmill) countTraffic(strided bool) (bytes, transactions float64, _ error) {
	model := m.polledModel.(*mlx5model.Model)
	if err := m.awaitAligned(model); err != nil {
		return 0, 0, err
	}
	var marks []mlx5model.Usage
	m.bus.Do(func() {
		m.start()
		m.step = func() {
			if m.packets >= pciePackets*(len(marks)+1) && len(marks) < 2 { // the first are for warming up
				if marks = append(marks, model.UsageInside()); len(marks) == 1 {
					m.faults = 0
				}
			}
		}
	})
	defer m.bus.Do(func() { m.turning, m.step = false, nil })
	var faults int
	if !m.await(10*time.Millisecond, func() bool { faults = m.faults; return len(marks) == 2 }) {
		return 0, 0, errors.New("frames stopped coming back")
	}
	before, after := marks[0], marks[1]
	if faults > 0 || after.Compressed == before.Compressed || after.Strided > before.Strided != strided {
		return 0, 0, fmt.Errorf("%d bursts were wrong, or the adapter was not used as asked: from %+v to %+v", faults, before, after)
	}
	return float64(after.PCIe.Bytes-before.PCIe.Bytes) / pciePackets, float64(after.PCIe.Transactions-before.PCIe.Transactions) / pciePackets, nil
}

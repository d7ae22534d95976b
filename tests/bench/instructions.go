package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
)

// This file counts the instructions that a hardware driver takes to forward a packet.
// Unchanged programs drive a model from inside QEMU, which counts all that its one CPU
// executes, the kernel and Go's runtime included. A treadmill keeps them from idling.

// A nic is a device that both gopmd and DPDK have a driver for.
type nic struct {
	name, title string
	order       int
	wanted      string
	model       func() (wiredModel, error)
	qemu        string       // in place of a model, one of QEMU's devices: see rally
	guest       guest.Config // the modules and IOMMU that it needs
	setUp       string       // shell commands
	// The device's keys for each side, and more options for testpmd.
	ourKeys, dpdkKeys, dpdkOptions string
	// unable counts the dpdkVersions, from the oldest, that cannot drive it.
	unable int
	// packets make a round on a model that is too slow for countedPackets.
	packets int
	// hurried has QEMU count no instructions, and kills each program outright.
	hurried bool
}

var dpdkVersions = []string{"DPDK 22.11", "DPDK 24.11"}

// A rig keeps a program's receive rings full, and counts what it forwards.
type rig interface {
	// measure waits for a program to forward, and returns its instructions a packet in each round.
	measure(*monitor) ([]float64, error)
}

const (
	countedRounds = 3
	countedFrame  = 60
	// countedPackets make a round, which is long enough to take in the kernel's ticks.
	countedPackets = 1 << 17
)

func (n nic) suite() suite {
	var counts [][]float64 // by program, and then by round
	next := func(program int) float64 {
		count := counts[program][0]
		counts[program] = counts[program][1:]
		return count
	}
	references := dpdkVersions[n.unable:]
	rows := slices.Repeat([]row{{
		title: n.title + ", macswap of one packet", unit: "instructions", against: noReference, wanted: n.wanted, lowerIsBetter: true,
	}}, max(len(references), 1))
	for i, version := range references {
		rows[i].against = version
	}
	return suite{
		name: n.name + "-instructions", order: n.order, rows: rows, rounds: countedRounds,
		prepare: func(l *lab) error { return l.asTest(func(t testing.TB) { counts = n.count(t, l) }) },
		ours:    func(*lab) ([]float64, error) { return slices.Repeat([]float64{next(0)}, len(rows)), nil },
		reference: func(*lab) ([]float64, error) {
			values := make([]float64, len(rows))
			for i := range references {
				values[i] = next(1 + i)
			}
			return values, nil
		},
	}
}

// programs returns the commands of gopmd, and of DPDK 22.11 and 24.11.
func (n nic) programs(burst int) []string {
	const libraries = "/trixie/usr/lib/x86_64-linux-gnu"
	addresses, buffers := []string{pciproxy.Address(0)}, 4096
	if n.qemu != "" {
		addresses, buffers = rallyAddresses, 8192
	}
	devices := func(keys string) string { return " -a " + strings.Join(addresses, keys+" -a ") + keys }
	options := fmt.Sprintf(" -- --forward-mode=macswap --port-topology=loop --total-num-mbufs=%d --rxd=512 --txd=512 --burst=%d", buffers, burst)
	dpdk := " --lcores=0@0,1@0 --in-memory --no-telemetry -m 64" + devices(n.dpdkKeys) + options + " --mbcache=512 " + n.dpdkOptions
	return []string{
		"gopmd fwd -l 0" + devices(n.ourKeys) + options + " --stats-period=0",
		"dpdk-testpmd" + dpdk,
		libraries + "/ld-linux-x86-64.so.2 --library-path " + libraries + " /trixie/usr/bin/dpdk-testpmd -d " + libraries + "/dpdk/pmds-25.0" + dpdk,
	}
}

// count boots a guest, and returns each program's instructions a packet in each round.
func (n nic) count(t testing.TB, l *lab) (counts [][]float64) {
	n.run(t, l, slices.Delete(n.programs(l.burst), 1, 1+n.unable), func(_ int, mill rig, machine *monitor) error {
		rounds, err := mill.measure(machine)
		counts = append(counts, rounds)
		return err
	})
	return counts
}

// run boots a guest, and calls measure while each of the programs is running in it.
func (n nic) run(t testing.TB, l *lab, programs []string, measure func(program int, _ rig, _ *monitor) error) {
	tree := filepath.Join(guest.Dir(), "dpdk-24.11")
	if _, err := os.Stat(tree); err != nil {
		t.Fatal("needs DPDK 24.11: run .ci/fetch-dpdk")
	}
	tool, err := os.ReadFile(l.gopmd)
	if err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(t.TempDir(), "qmp")
	config := n.guest
	config.HostUsr, config.Hugepages, config.Timeout, config.Data = true, 48, 30*time.Minute, map[string][]byte{"/bin/gopmd": tool}
	config.KernelArgs = []string{"ipv6.disable=1"} // or Linux sends frames of its own
	// QEMU counts each turn of a REP instruction, which libraries avoid on a CPU without ERMS.
	config.Args = []string{
		"-cpu", "max,-erms", "-qmp", "unix:" + socket + ",server=on,wait=off",
		"-fsdev", "local,id=trixie,security_model=none,readonly=on,path=" + tree, "-device", "virtio-9p-pci,fsdev=trixie,mount_tag=trixie,addr=0x1d",
	}
	signal := "KILL"
	if !n.hurried {
		signal, config.Args = "TERM", append(config.Args, "-icount", "shift=0,sleep=on")
	}
	var mill rig
	objection := func() error { return nil }
	if n.qemu != "" {
		mill = newRally(t, &config, n.qemu, l.burst)
	} else {
		model, err := n.model()
		if err != nil {
			t.Fatal(err)
		}
		treadmill := &treadmill{wiredModel: model, round: cmp.Or(n.packets, countedPackets)}
		treadmill.load(countedFrame, l.burst)
		pciproxy.Attach(t, &config, treadmill)
		mill, objection = treadmill, model.objection
	}
	script := []string{"chmod 755 /; mkdir /trixie; mkfifo silence", "mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 trixie /trixie", n.setUp}
	for _, program := range programs {
		script = append(script, program+" <>silence &", "echo it started; read _; kill -"+signal+" $!; wait")
	}
	g := guest.Start(t, config, strings.Join(script, "\n"))
	var machine *monitor
	for i, program := range programs {
		if g.Expect("it started"); machine == nil {
			machine = dialMonitor(t, socket)
		}
		if err := errors.Join(measure(i, mill, machine), objection()); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, g.Output())
		}
		g.Send("")
	}
}

// monitor speaks QEMU's machine protocol, QMP.
type monitor struct {
	t       testing.TB
	conn    net.Conn
	replies *json.Decoder
}

func dialMonitor(t testing.TB, socket string) *monitor {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	m := &monitor{t, conn, json.NewDecoder(conn)}
	m.execute("qmp_capabilities")
	return m
}

// execute returns the instruction count, if the reply has one.
func (m *monitor) execute(command string, arguments ...string) uint64 {
	_, err := fmt.Fprintf(m.conn, `{"execute":%q,"arguments":{%s}}`, command, strings.Join(arguments, ","))
	for err == nil {
		var reply struct {
			Return *struct{ Icount uint64 }
			Error  *struct{ Desc string }
		}
		if err = m.replies.Decode(&reply); reply.Return != nil {
			return reply.Return.Icount
		} else if reply.Error != nil {
			err = errors.New(reply.Error.Desc)
		}
	}
	m.t.Fatalf("QEMU's %s: %v", command, err)
	return 0
}

// instructions returns how many the guest has executed, and calls meanwhile at that point.
func (m *monitor) instructions(meanwhile func()) uint64 {
	m.execute("stop")
	meanwhile()
	count := m.execute("query-replay")
	m.execute("cont")
	return count
}

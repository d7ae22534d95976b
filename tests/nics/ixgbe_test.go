package nics

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

// tracedIxgbe notes which registers are written, or for a virtual function also which requests are made.
type tracedIxgbe struct {
	*ixgbesim.Model
	virtual bool
	request uint16
	mu      sync.Mutex
	lines   map[string]bool
}

func (m *tracedIxgbe) WriteRegister(bar, offset int, p []byte) {
	m.Model.WriteRegister(bar, offset, p)
	m.mu.Lock()
	defer m.mu.Unlock()
	const message, mailbox = 0x200, 0x2fc
	switch {
	case !m.virtual:
		m.lines[ixgbeRegister(offset)] = true
	case offset == message:
		m.request = binary.LittleEndian.Uint16(p)
	case offset == mailbox && p[0]&1 != 0:
		m.lines[fmt.Sprintf("request %#02x", m.request)] = true
	}
}

// ixgbeRegister returns a register's offset, or that of the first in its table or of queue 0's.
func ixgbeRegister(offset int) string {
	if offset&^0xfff == 0x1000 || offset&^0xfff == 0xd000 {
		offset = 0x1000 + offset%0x40
	} else if offset&^0x1fff == 0x6000 {
		offset = 0x6000 + offset%0x40
	}
	for _, table := range [][2]int{{0x820, 0x880}, {0x900, 0xa00}, {0x2100, 0x2140}, {0x2200, 0x2240}, {0x2300, 0x2380}, {0x3220, 0x32a0}, {0x3c00, 0x3c20},
		{0x4950, 0x4970}, {0x5200, 0x5400}, {0x5400, 0x5480}, {0x5c00, 0x5c80}, {0x5c80, 0x5ca8},
		{0x8600, 0x8680}, {0xa000, 0xa200}, {0xa200, 0xa600}, {0xa600, 0xaa00}, {0xcc00, 0xcc20}, {0xe600, 0xe800}, {0xf100, 0xf200}, {0xf200, 0xf400}, {0xf400, 0xf600}} {
		if offset >= table[0] && offset < table[1] {
			offset = table[0]
		}
	}
	return fmt.Sprintf("%#05x", offset)
}

func (m *tracedIxgbe) take() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer clear(m.lines)
	return slices.Collect(maps.Keys(m.lines))
}

// bootIxgbe returns a guest with a physical function and a virtual one.
func bootIxgbe(t *testing.T, config guest.Config, module ixgbesim.Module) (m *machine, models [2]*tracedIxgbe, nics [2]nic) {
	for i, c := range []ixgbesim.Config{{Module: module}, {Virtual: true, Jumbo: true}} {
		model, err := ixgbesim.New(c)
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, model.Err()) })
		models[i] = &tracedIxgbe{Model: model, virtual: c.Virtual, lines: map[string]bool{}}
		nics[i] = nic{model, pciproxy.Address(i), model.MAC(), 9000}
	}
	config.Programs = []string{"./cmd/gopmd"}
	return boot(t, config, models[0], models[1]), models, nics
}

func TestLinuxOnIxgbe(t *testing.T) {
	m, models, nics := bootIxgbe(t, guest.Config{IOMMU: guest.DMAOnlyIOMMU, Modules: []string{"ixgbe", "ixgbevf"}}, ixgbesim.NoModule)
	pf, vf := models[0], models[1]
	await := func(t *testing.T, condition string) {
		t.Helper()
		m.run(t, "timeout 100 sh -c 'until %s; do sleep 0.5; done' || { dmesg | tail; false; }", condition)
	}
	awaitSpeed := func(t *testing.T, name string, mbps int) {
		t.Helper()
		await(t, fmt.Sprintf("read -r speed </sys/class/net/%s/speed; [ $speed = %d ]", name, mbps))
	}
	compare := func(t *testing.T, i int, explained map[string]string) {
		m.bind(t, nics[i], "vfio-pci")
		theirs := models[i].take()
		m.checkGopmd(t, nics[i], "", 2)
		compareTraces(t, "Linux", theirs, models[i].take(), explained)
	}
	t.Run("Virtual", func(t *testing.T) {
		name := m.checkLinux(t, nics[1])
		vf.SetPhysicalUp(false)
		awaitSpeed(t, name, -1)
		vf.SetPhysicalUp(true)
		awaitSpeed(t, name, 10000)
		compare(t, 1, ixgbeVFAgainstLinux)
	})
	t.Run("Physical", func(t *testing.T) {
		name := strings.TrimSpace(m.run(t, "ls /sys/bus/pci/devices/%s/net", nics[0].address))
		m.run(t, "ip link set %s up", name)
		t.Run("Modules", func(t *testing.T) {
			for module, mbps := range map[ixgbesim.Module]int{ixgbesim.DirectAttach: 10000, ixgbesim.Gigabit: 1000} {
				pf.Plug(module)
				awaitSpeed(t, name, mbps)
				pf.Plug(ixgbesim.NoModule)
				awaitSpeed(t, name, -1)
			}
		})
		pf.Plug(ixgbesim.DualRate)
		awaitSpeed(t, name, 10000)
		t.Run("Traffic", func(t *testing.T) { m.checkLinux(t, nics[0]) })
		if m.run(t, "ip link set %s down", name); pf.Mbps() != 0 {
			t.Error("Linux has turned the laser off, but the model has a link")
		}
		// Nothing checks the kernel's log after this, as Linux 6.1 warns while it removes the interface.
		pf.Plug(ixgbesim.UnknownModule)
		m.run(t, "ip link set %s up || true", name)
		await(t, `dmesg | grep -q "unsupported SFP+ module"`)
		pf.Plug(ixgbesim.DualRate)
		compare(t, 0, ixgbeAgainstLinux)
	})
	t.Run("ThroughGopmd", func(t *testing.T) {
		pf.Plug(ixgbesim.DualRate)
		m.bind(t, nics[0], "vfio-pci")
		m.checkLinuxThroughGopmd(t, nics[0], "")
	})
}

func TestDPDKOnIxgbe(t *testing.T) {
	m, models, nics := bootIxgbe(t, guest.Config{IOMMU: guest.DMAOnlyIOMMU}, ixgbesim.ShortReach)
	for i, explained := range []map[string]string{ixgbeAgainstDPDK, ixgbeVFAgainstDPDK} {
		t.Run([]string{"Physical", "Virtual"}[i], func(t *testing.T) {
			m.bind(t, nics[i], "vfio-pci")
			m.checkDPDK(t, nics[i], "22.11", "", 2, "")
			m.checkDPDK(t, nics[i], "24.11", "", 4, "")
			theirs := models[i].take()
			m.checkGopmd(t, nics[i], "", 4)
			compareTraces(t, "DPDK", theirs, models[i].take(), explained)
		})
	}
}

// ixgbeAgainstBoth adds the differences from both drivers to those from one.
func ixgbeAgainstBoth(more map[string]string) map[string]string {
	maps.Copy(more, map[string]string{
		`only (Linux|DPDK): 0x00[89a]`:                                   "EICR to EIAM_EX: gopmd masks all interrupts, and polls",
		`only (Linux|DPDK): 0x02100|only gopmd: 0x01014`:                 "SRRCTL: they use the 82598's address for the first 16 queues",
		`only (Linux|DPDK): 0x02200|only gopmd: 0x0100c`:                 "DCA_RXCTRL: likewise",
		`only (Linux|DPDK): 0x03(2..|d00)|only (Linux|DPDK): 0x042[01]8`: "FCTTV, FCRTL, FCRTV, FCCFG and PCS1G*: gopmd has no flow control",
		`only (Linux|DPDK): 0x0425c`:                                     "MSCA: they look for a copper PHY, which no id of ours has",
		`only (Linux|DPDK): 0x049[08]4|only (Linux|DPDK): 0x08120`:       "RTTDQSEL, RTTBCNRC and MTQC: they write the values of a reset, for no rate limit and one traffic class",
		`only (Linux|DPDK): 0x0(5090|5200|a000)`:                         "MCSTCTRL, MTA and VFTA: gopmd fills these tables when a filter uses them",
		`only (Linux|DPDK): 0x0(5400|a200)`:                              "RAL and RAH: gopmd writes only the entries that change",
		`only (Linux|DPDK): 0x0600c`:                                     "DCA_TXCTRL: gopmd keeps the ordering of a reset",
		`only (Linux|DPDK): 0x0(a600|f[0-4]00)`:                          "MPSAR, VMOLR, VLVF and UTA: gopmd has no pools",
		`only gopmd: 0x042a8`:                                            "AUTOC2: they clear its link-disable bits only if those are set",
		`only gopmd: 0x08100`:                                            "DTXMXSZRQ: section 4.6.8, as ixy follows it",
		`only gopmd: 0x0e600`:                                            "FTQF: gopmd clears the 5-tuple filters",
	})
	return more
}

var (
	ixgbeAgainstLinux = ixgbeAgainstBoth(map[string]string{
		`only Linux: 0x03028`:                 "RSCDBU: gopmd does not coalesce",
		`only Linux: 0x0(51[238].|8c..|ec08)`: "RXMTRL, ETQF, ETQS and TSYNC*: gopmd has no PTP clock",
		`only Linux: 0x05480`:                 "PSRTYPE: gopmd does not split headers",
		`only Linux: 0x08[89e]`:               "SECTX* and IPS*: gopmd has no IPsec offload",
		`only Linux: 0x(05810|11074|15f0c)`:   "WUS, DCA_CTRL and FWSTS: gopmd has no wake-on-LAN or DCA, and reads no firmware status",
	})
	ixgbeAgainstDPDK = ixgbeAgainstBoth(map[string]string{
		`only DPDK: 0x0(2300|8600)`:       "RQSMR and TQSM: gopmd keeps all queues in the first set of counters",
		`only DPDK: 0x10010`:              "EEC: DPDK reads one word of the NVM through its pins",
		`only gopmd: 0x0(3c00|4950|cc00)`: "RXPBSIZE, TXPBTHRESH and TXPBSIZE: gopmd sizes the packet buffers as Linux does",
	})
	ixgbeVFAgainstLinux = map[string]string{
		`only Linux: request 0x04`: "SET_VLAN: gopmd joins a VLAN when a filter lists it",
	}
	ixgbeVFAgainstDPDK = map[string]string{
		`only gopmd: request 0x03`: "SET_MULTICAST: gopmd always gives its whole filter",
		`only gopmd: request 0x10`: "GET_LINK_STATE: like Linux, gopmd obeys the administrator's setting",
	}
)

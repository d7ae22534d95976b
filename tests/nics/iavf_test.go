package nics

import (
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/iavfsim"
)

type iavfFunction struct {
	nic
	*iavfsim.Model
	pf iavfsim.PF
}

func (f iavfFunction) commands(t *testing.T) []string {
	lines := f.Commands()
	t.Logf("%s was sent %q", f.pf, lines)
	return lines
}

// bootIAVF starts a guest with a function of each series.
func bootIAVF(t *testing.T, config guest.Config) (_ *machine, functions []iavfFunction) {
	for i, pf := range []iavfsim.PF{iavfsim.Ice, iavfsim.I40e} {
		mac := packet.MAC{2, 0, 0, 0, 0, byte(1 + i)}
		model, err := iavfsim.New(iavfsim.Config{PF: pf, MAC: mac})
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, model.Err()) })
		functions = append(functions, iavfFunction{nic{model, pciproxy.Address(i), mac, 9000}, model, pf})
	}
	config.IOMMU, config.Programs = guest.DMAOnlyIOMMU, []string{"./cmd/gopmd"}
	return boot(t, config, functions[0].Model, functions[1].Model), functions
}

func TestLinuxOnIAVF(t *testing.T) {
	m, functions := bootIAVF(t, guest.Config{Modules: []string{"iavf"}})
	var theirs, ours []string
	for _, f := range functions {
		name := m.checkLinux(t, f.nic)
		testenv.WantText(t, m.run(t, "ethtool %s", name), map[iavfsim.PF]string{iavfsim.Ice: "100000Mb/s", iavfsim.I40e: "10000Mb/s"}[f.pf])
		sent := f.commands(t)
		testenv.Eventually(t, "Linux's watchdog to ask for the counters", func() bool {
			sent = append(sent, f.Commands()...)
			return slices.Contains(sent, "GET_STATS")
		})
		theirs = append(theirs, sent...)
		f.ResetByPF(true)
		testenv.Eventually(t, "Linux to recover from a reset", func() bool { return strings.Contains(strings.Join(f.Commands(), " "), "ENABLE_QUEUES") })
		m.bind(t, f.nic, "vfio-pci")
		f.Commands()
		if f.pf == iavfsim.Ice {
			m.checkLinuxThroughGopmd(t, f.nic, "")
		} else {
			m.checkGopmd(t, f.nic, "", 1)
		}
		ours = append(ours, f.commands(t)...)
	}
	compareTraces(t, "Linux", theirs, ours, map[string]string{
		`only Linux: (ADD_VLAN|DEL_VLAN|DEL_ETH_ADDR)`:            "Linux's VLANs and groups come and go, and the forwarder's filter does not change",
		`only \w+: (EN|DIS)ABLE_VLAN_STRIPPING`:                   "we leave tags in frames unless vlan_strip is set",
		`only \w+: buffers of`:                                    "ours are the pool's",
		`only Linux: frames of 1536`:                              "we take the longest frames, so that a change of MTU needs no reset",
		`only gopmd: (CONFIG_PROMISCUOUS_MODE|promiscuous mode)`:  "the forwarder is promiscuous",
		`only gopmd: (GET_RSS_HENA_CAPS|SET_RSS_HENA|hash mask )`: "Linux keeps the PF's choice of what to hash, and we set the port's fields",
	})
}

func TestDPDKOnIAVF(t *testing.T) {
	m, functions := bootIAVF(t, guest.Config{})
	var theirs, ours []string
	for i, f := range functions {
		m.bind(t, f.nic, "vfio-pci")
		queues := []int{2, 6}[i] // the second takes a request to the PF
		m.checkDPDK(t, f.nic, "24.11", "", queues, "--rss-udp")
		theirs = append(theirs, f.commands(t)...)
		m.checkGopmd(t, f.nic, "", queues+2)
		ours = append(ours, f.commands(t)...)
	}
	compareTraces(t, "DPDK", theirs, ours, map[string]string{
		`only DPDK: DISABLE_QUEUES`:                  "our reset at closing stops them",
		`only \w+: (EN|DIS)ABLE_VLAN_INSERTION_V2`:   "any packet of ours may hold a tag",
		`only DPDK: capability 17`:                   "i40e refuses RX_POLLING on a partitioned adapter, and neither PF acts on it",
		`only \w+: frames of`:                        "we take the longest frames, so that a change of MTU needs no reset",
		`only DPDK: hash mask 0x0$`:                  "DPDK clears the mask before it sets it",
		`only \w+: hash mask 0x(7f9f|6f9b)e0000000$`: "an E810 can hash SCTP by its addresses, as ethdev defines",
		`only \w+: promiscuous mode`:                 "our ports take all multicast from the start",
	})
}

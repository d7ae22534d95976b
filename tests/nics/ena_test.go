package nics

import (
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim/enasim"
)

// bootENA starts a guest with models whose timeouts suit an emulator. One that objects ends the guest.
func bootENA(t *testing.T, config guest.Config, kinds ...enasim.Config) (*machine, [2]*enasim.Model, [2]nic) {
	var models [2]*enasim.Model
	var nics [2]nic
	for i, kind := range kinds {
		kind.Timeout, kind.Burst = time.Minute, 1024
		model, err := enasim.New(kind)
		testenv.Must(t, err)
		models[i], nics[i] = model, nic{model, pciproxy.Address(i), model.MAC(), 9000}
	}
	config.Programs = []string{"./cmd/gopmd"}
	m := boot(t, config, models[0], models[1])
	objects := func() bool { return models[0].Err() != nil || models[1].Err() != nil }
	t.Cleanup(func() { testenv.Must(t, models[0].Err(), models[1].Err()) })
	go func() {
		for t.Context().Err() == nil && !objects() {
			time.Sleep(100 * time.Millisecond)
		}
		m.Kill()
	}()
	return m, models, nics
}

// Our driver follows Linux's, through uio_pci_generic on a machine without an IOMMU, as on EC2.
func TestLinuxOnENA(t *testing.T) {
	testenv.Program(t, "ethtool", "ethtool")
	m, models, nics := bootENA(t, guest.Config{Kernel: "6.12", Modules: []string{"ena"}},
		enasim.Config{}, enasim.Config{NoLLQ: true, NoOffloads: true, NoHash: true})
	var theirs, ours []string
	for i, model := range models {
		name := m.checkLinux(t, nics[i])
		model.SetLosses(enasim.Losses{BandwidthIn: 11, BandwidthOut: 12, PacketRate: 13, ConnectionTracking: 14, LinkLocal: 15})
		testenv.WantText(t, m.run(t, "ethtool -S %s", name), "bw_in_allowance_exceeded: 11", "bw_out_allowance_exceeded: 12", "pps_allowance_exceeded: 13",
			"conntrack_allowance_exceeded: 14", "linklocal_allowance_exceeded: 15", "wd_expired: 0", "rx_csum_bad: 0")
		model.SetLink(false)
		m.run(t, "timeout 100 sh -c 'until grep -q down /sys/class/net/%s/operstate; do sleep 0.1; done'", name)
		model.SetLink(true)
		m.bind(t, nics[i], "uio_pci_generic")
		theirs = append(theirs, model.TakeTrace()...)
		m.checkLinuxThroughGopmd(t, nics[i], "")
		ours = append(ours, model.TakeTrace()...)
	}
	compareTraces(t, "Linux", theirs, ours, map[string]string{
		`only Linux: create CQ: .* interrupts true|only gopmd: create CQ: .* interrupts false`: "uio has no vectors, so we ask for none, as DPDK does",
		`only Linux: destroy [SC]Q|only Linux: reset for reason 11`:                            "we close with an ordinary reset, which destroys the queues",
		`only Linux: get feature (10|12|18)$`:                                                  "Linux asks what RSS supports; we set it, and forgive a device that lacks it",
		`only gopmd: get feature 27|only gopmd: get statistics 0`:                              "we report the link's speed and the device's own counts",
		`only Linux: set events 0x1f|only gopmd: set events 0x9b`:                              "we take requests for a reset, and leave out warnings, which Linux has no handler for",
		`only Linux: set hash input: sort 6, .* 3]|only gopmd: set hash input: sort 0, .* 0]`:  "a port's RSS is the plain Toeplitz hash of IP packets alone",
		`only Linux: set host: system 1, .* 0x5e|only gopmd: set host: system 3, .* 0x12`:      "we say what DPDK says: no interrupt moderation, buffer mirroring or page reuse",
	})
}

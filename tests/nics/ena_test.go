package nics

import (
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/enasim"
)

// enaSlot holds one model after another, as QEMU 7.2 may crash with two at once.
type enaSlot struct {
	*enasim.Model
	bus sim.Bus
}

func (s *enaSlot) Connect(bus sim.Bus) {
	s.bus = bus
	s.Model.Connect(bus)
}

// Inject refuses frames once the model has objected, which ends a check early.
func (s *enaSlot) Inject(frame []byte) bool { return s.Err() == nil && s.Model.Inject(frame) }

// eachENA boots a guest, and calls check with each kind of adapter, which no driver has yet.
func eachENA(t *testing.T, config guest.Config, kinds []enasim.Config, check func(*machine, nic, *enasim.Model)) {
	var models []*enasim.Model
	for _, kind := range kinds {
		kind.Timeout, kind.Burst = time.Minute, 1024 // an emulator can be slow
		model, err := enasim.New(kind)
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, model.Err()) })
		models = append(models, model)
	}
	config.Programs = []string{"./cmd/gopmd"}
	slot := &enaSlot{Model: models[0]}
	m := boot(t, config, slot)
	for _, model := range models {
		n := nic{slot, pciproxy.Address(0), model.MAC(), 9000}
		m.bind(t, n, "")
		slot.bus.Do(func() {
			slot.Model = model
			model.Connect(slot.bus)
		})
		check(m, n, model)
	}
}

// Our driver follows Linux's, through uio_pci_generic on a machine without an IOMMU, as on EC2.
func TestLinuxOnENA(t *testing.T) {
	testenv.Program(t, "ethtool", "ethtool")
	kinds := []enasim.Config{{}, {NoLLQ: true, NoOffloads: true, NoHash: true}}
	var theirs, ours []string
	eachENA(t, guest.Config{Kernel: "6.12", Modules: []string{"ena"}}, kinds, func(m *machine, n nic, model *enasim.Model) {
		m.bind(t, n, "ena")
		name := m.checkLinux(t, n)
		model.SetLosses(enasim.Losses{BandwidthIn: 11, BandwidthOut: 12, PacketRate: 13, ConnectionTracking: 14, LinkLocal: 15})
		testenv.WantText(t, m.run(t, "ethtool -S %s", name), "bw_in_allowance_exceeded: 11", "bw_out_allowance_exceeded: 12", "pps_allowance_exceeded: 13",
			"conntrack_allowance_exceeded: 14", "linklocal_allowance_exceeded: 15", "wd_expired: 0", "rx_csum_bad: 0")
		model.SetLink(false)
		m.run(t, "timeout 100 sh -c 'until grep -q down /sys/class/net/%s/operstate; do sleep 0.1; done'", name)
		model.SetLink(true)
		m.bind(t, n, "uio_pci_generic")
		theirs = append(theirs, model.TakeTrace()...)
		m.checkLinuxThroughGopmd(t, n, "")
		ours = append(ours, model.TakeTrace()...)
	})
	compareTraces(t, "Linux", theirs, ours, map[string]string{
		`only Linux: create CQ: .* interrupts true|only gopmd: create CQ: .* interrupts false`: "uio has no vectors, so we ask for none, as DPDK does",
		`only Linux: destroy [SC]Q|only Linux: reset for reason 11`:                            "we close with an ordinary reset, which destroys the queues",
		`only Linux: get feature 12$`:                                                          "Linux asks for the table's sizes, and then insists on the 128 entries that we set",
		`only gopmd: get feature 27|only gopmd: get statistics 0`:                              "we report the link's speed and the device's own counts",
		`only Linux: set events 0x1f|only gopmd: set events 0x9b`:                              "we take requests for a reset, and leave out warnings, which Linux has no handler for",
		`only Linux: set hash input: sort 6, .* 3]|only gopmd: set hash input: sort 0, .* 0]`:  "a port's RSS is the plain Toeplitz hash of IP packets alone",
		`only Linux: set host: system 1, .* 0x5e|only gopmd: set host: system 3, .* 0x12`:      "we say what DPDK says: no interrupt moderation, buffer mirroring or page reuse",
	})
}

func TestDPDKOnENA(t *testing.T) {
	kinds, versions := []enasim.Config{{WideLLQ: true}, {NoAcceleration: true}}, []string{"24.11", "22.11"}
	var theirs, ours []string
	// DPDK does not tell the device of --max-pkt-len.
	config := guest.Config{IOMMU: guest.DMAOnlyIOMMU, Data: map[string][]byte{"/jumbo": []byte("port config mtu 0 9000\n")}}
	eachENA(t, config, kinds, func(m *machine, n nic, model *enasim.Model) {
		m.bind(t, n, "vfio-pci")
		m.checkDPDK(t, n, versions[0], "", 2, "--rss-udp --cmdline-file=/jumbo")
		theirs, versions = append(theirs, model.TakeTrace()...), versions[1:]
		m.checkGopmd(t, n, "", 2)
		ours = append(ours, model.TakeTrace()...)
	})
	compareTraces(t, "DPDK", theirs, ours, map[string]string{
		`only gopmd: create CQ: .* 4 words, interrupts true`:                   "under VFIO, an interrupt can wake a sleeping worker",
		`only DPDK: create CQ: .* 4 words, interrupts false`:                   "testpmd asks for none",
		`only DPDK: destroy [SC]Q`:                                             "we close with a reset, which destroys the queues",
		`only DPDK: get feature 12$`:                                           "DPDK asks for the table's sizes, and then insists on the 128 entries that we set",
		`only gopmd: get feature 27|only gopmd: get statistics 2`:              "we report the link's speed and the allowances",
		`only gopmd: set MTU 1500`:                                             "we do not rely on the MTU that a reset leaves",
		`only DPDK: set events 0x1f|only gopmd: set events 0x9b`:               "we take requests for a reset, and leave out warnings",
		`only DPDK: set hash input: sort 6|only gopmd: set hash input: sort 0`: "a port's RSS is the plain Toeplitz hash, and DPDK sets one protocol at a time",
	})
}

package mlx5model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Config describes an adapter.
type Config struct {
	// Profile is one of [Profiles]. The default is cx6dx.
	Profile string
	// Loopback returns sent frames to the receive side.
	Loopback bool
	// MAC is the permanent address. The default is random.
	MAC packet.MAC
	// RoCE offers reliable connections over the wire.
	RoCE bool
	// WrappedKeys makes the AES-XTS engine take only keys wrapped under [ImportKEK].
	WrappedKeys bool
	// EmbeddedCPU says that the driver runs on BlueField's Arm cores.
	EmbeddedCPU bool
	// Switch, unless nil, adds an e-switch.
	Switch *Switch
	// Ordering replaces the profile's ordering capabilities.
	Ordering *Ordering
	// Adjust may change any capability, at each reset.
	Adjust func(Capabilities)
}

// Ordering is the five capability bits that govern the ordering of memory keys.
type Ordering struct {
	Write          bool // relaxed_ordering_write
	Read           bool // relaxed_ordering_read
	PCIRead        bool // pci_relaxed_ordered_read
	ReadAfterWrite bool // mkc_order_read_after_write
	RelaxedOnly    bool // mkc_order_write_after_write_ro_only
}

// profile is a kind of adapter.
type profile struct {
	name     string
	device   uint16
	firmware [3]uint32
	ordering Ordering

	xts, gcm, regex, vdpa, calc bool
}

var profiles = []profile{
	{name: "cx5", device: 0x1017, firmware: [3]uint32{16, 35, 1000}, calc: true},
	{
		name: "cx6dx", device: 0x101d, firmware: [3]uint32{22, 39, 1000},
		ordering: Ordering{Write: true, Read: true},
		xts:      true, vdpa: true,
	},
	{
		name: "bf3", device: 0xa2dc, firmware: [3]uint32{32, 39, 1000},
		ordering: Ordering{Write: true, Read: true, PCIRead: true, ReadAfterWrite: true},
		xts:      true, gcm: true, regex: true, vdpa: true,
	},
	{
		name: "ro-only", device: 0xa2dc, firmware: [3]uint32{32, 99, 1000},
		ordering: Ordering{Write: true, Read: true, PCIRead: true, ReadAfterWrite: true, RelaxedOnly: true},
		xts:      true, gcm: true, regex: true, vdpa: true, calc: true,
	},
}

// Profiles returns the names of the kinds of adapter.
func Profiles() (names []string) {
	for _, p := range profiles {
		names = append(names, p.name)
	}
	return names
}

func findProfile(name string) (profile, error) {
	i := slices.Index(Profiles(), cmp.Or(strings.ToLower(name), "cx6dx"))
	if i < 0 {
		return profile{}, fmt.Errorf("no ConnectX profile %.40q: choose among %s", name, strings.Join(Profiles(), ", "))
	}
	return profiles[i], nil
}

// Capabilities holds the pages that QUERY_HCA_CAP returns.
type Capabilities map[prm.CapType][]byte

// Page returns a page, which it adds if need be.
func (c Capabilities) Page(t prm.CapType) []byte {
	if c[t] == nil {
		c[t] = make([]byte, prm.CapPageSize)
	}
	return c[t]
}

func (c Capabilities) general() []byte { return c[prm.CapTypeGeneral] }

func (c Capabilities) clone() Capabilities {
	clone := Capabilities{}
	for t, page := range c {
		clone[t] = slices.Clone(page)
	}
	return clone
}

// allowObjects advertises types of general object.
func (c Capabilities) allowObjects(types ...uint32) {
	for _, t := range types {
		prm.CapGeneralObjTypes.Set(c.general(), prm.CapGeneralObjTypes.Get(c.general())|1<<t)
	}
}

func setFlags(b []byte, flags ...prm.Flag) {
	for _, f := range flags {
		f.Set(b, true)
	}
}

func setFields(b []byte, values map[prm.Field]uint32) {
	for f, v := range values {
		f.Set(b, v)
	}
}

const capTypeDeviceMemory = 0xf

func (m *Model) advertise() Capabilities {
	c := Capabilities{}
	advertiseGeneral(c.Page(prm.CapTypeGeneral), m.profile.ordering)
	c.Page(capTypeDeviceMemory) // rdma-core asks for it, though there is none
	for _, e := range engines {
		if e.advertise != nil {
			e.advertise(m, c)
		}
	}
	if m.config.Adjust != nil {
		m.config.Adjust(c)
	}
	return c
}

func advertiseGeneral(page []byte, o Ordering) {
	setFlags(page, prm.CapDumpFillMkey, prm.CapNullMkey, prm.CapFastTeardown, prm.CapFixedBufferSize,
		prm.CapQpcExtension, prm.CapVportCounters, prm.CapRC, prm.CapUD, prm.CapXRC, prm.CapBF, prm.CapUmemUID0,
		prm.CapFlRCQPWhenRoCEDisabled, prm.CapCQModeration, prm.CapCQIgnoreOverrun, prm.CapUMRExtendedOffset)
	setFields(page, map[prm.Field]uint32{
		prm.CapPortType: prm.PortTypeEthernet, prm.CapNumPorts: 1, prm.CapCQEVersion: 1,
		prm.CapUARSize: logBARMiB, prm.CapLogPgSize: prm.PageShift, prm.CapLogBFRegSize: 9,
		prm.CapDeviceFrequencyKHZ: 1e6, prm.CapDeviceFrequencyMHZ: 1e3,
		prm.CapMaxWQESizeSQ: 1024, prm.CapMaxWQESizeRQ: maxReceiveStride, prm.CapLogMaxMsg: 30,
		prm.CapLogMaxQP: 17, prm.CapLogMaxQPSize: 15, prm.CapLogMaxWQSize: 15,
		prm.CapLogMaxSRQ: 17, prm.CapLogMaxSRQSize: 15, prm.CapLogMaxRaReqQP: 4, prm.CapLogMaxRaResQP: 4,
		prm.CapLogMaxCQ: 17, prm.CapLogMaxCQSize: 22, prm.CapLogMaxEQ: 6, prm.CapLogMaxEQSize: 22,
		prm.CapLogMaxMkey: 24, prm.CapLogMaxMrwSize: 64, prm.CapMaxIndirection: maxIndirection,
		prm.CapLogMaxKLMListSize: 16, prm.CapLogMaxBSFListSize: 4,
		prm.CapLogMaxPD: 17, prm.CapLogMaxUCTX: 10, prm.CapLogMaxUmem: 17,
	})
	prm.CapRelaxedOrderingWrite.Set(page, o.Write)
	prm.CapRelaxedOrderingRead.Set(page, o.Read)
	prm.CapPCIRelaxedOrderedRead.Set(page, o.PCIRead)
	prm.CapMkcOrderReadAfterWrite.Set(page, o.ReadAfterWrite)
	prm.CapMkcOrderWriteAfterWriteROOnly.Set(page, o.RelaxedOnly)
}

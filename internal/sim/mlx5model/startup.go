package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// The pages that firmware wants. The second count takes more than one mailbox.
const bootPages, initPages = 6, 90

func init() {
	accept := func(*call) {}
	addCommands(map[prm.Opcode]command{
		prm.OpEnableHCA:    {run: (*call).enableHCA, from: disabled},
		prm.OpDisableHCA:   {run: (*call).disableHCA, from: enabled},
		prm.OpNop:          {run: accept, from: disabled},
		prm.OpQueryISSI:    {run: (*call).queryISSI, from: enabled},
		prm.OpSetISSI:      {run: (*call).setISSI, from: enabled},
		prm.OpQueryPages:   {run: (*call).queryPages, from: enabled},
		prm.OpManagePages:  {run: (*call).managePages, from: enabled},
		prm.OpQueryHCACap:  {run: (*call).queryCapabilities, from: enabled},
		prm.OpSetHCACap:    {run: (*call).setCapabilities, from: enabled, in: prm.In.Size + prm.Cap.Size},
		prm.OpInitHCA:      {run: (*call).initHCA, from: enabled},
		prm.OpTeardownHCA:  {run: (*call).teardownHCA},
		prm.OpQueryAdapter: {run: (*call).queryAdapter, from: enabled},

		prm.OpAllocPD:     allocator(PD),
		prm.OpDeallocPD:   destroyer(PD),
		prm.OpCreateUCTX:  allocator(UserContext),
		prm.OpDestroyUCTX: destroyer(UserContext),
		// Linux's mlx5_ib makes these for itself, and never uses them here.
		prm.OpAllocXrcd:     allocator(XRCDomain),
		prm.OpDeallocXrcd:   destroyer(XRCDomain),
		prm.OpCreateXRCSRQ:  allocator(XRCSRQ),
		prm.OpDestroyXRCSRQ: destroyer(XRCSRQ),
	})
}

func (c *call) requirePhase(p phase) {
	if c.phase != p {
		refuse(prm.StatusBadSystemState, "not allowed once the function is enabled or running")
	}
}

func (c *call) enableHCA() {
	if c.forHost() {
		return
	}
	c.requirePhase(disabled)
	c.phase, c.pagesWanted = enabled, bootPages
}

func (c *call) disableHCA() {
	if !c.forHost() {
		c.disable()
	}
}

func (m *Model) disable() {
	m.abandonObjects()
	m.phase, m.issi, m.firmwarePages, m.pagesWanted = disabled, 0, nil, 0
}

func (c *call) queryISSI() {
	prm.QueryISSICurrent.Set(c.out, c.issi)
	prm.QueryISSISupported.Set(c.out, 1<<1)
}

func (c *call) setISSI() {
	c.requirePhase(enabled)
	require(prm.SetISSICurrent.Get(c.in) == 1, "only ISSI 1 is supported")
	c.issi = 1
}

func (c *call) queryPages() {
	wanted := c.pagesWanted
	switch c.opMod() {
	case prm.PagesBoot:
		wanted = max(bootPages, len(c.firmwarePages))
	case prm.PagesInit:
		wanted = bootPages + initPages
	default:
		require(c.opMod() == prm.PagesRegular, "unknown op_mod %d", c.opMod())
	}
	prm.QueryPagesCount.Set(c.out, uint32(wanted-len(c.firmwarePages)))
}

func (c *call) managePages() {
	count := prm.ManagePagesCount.Get(c.in)
	switch c.opMod() {
	case prm.PagesCannotGive:
		c.pagesWanted = min(c.pagesWanted, len(c.firmwarePages))
	case prm.PagesGive:
		held := c.firmwarePages
		for _, page := range addresses(list(prm.ManagePagesList.In(c.in), uint64(count), 8)) {
			require(page%prm.FirmwarePageSize == 0 && !slices.Contains(held, page), "page %#x is misaligned or given twice", page)
			require(c.touch(page) == nil, "page %#x cannot be written", page)
			held = append(held, page)
		}
		c.firmwarePages = held
	case prm.PagesTake:
		spare := len(c.firmwarePages)
		if c.phase == running {
			spare = max(0, spare-c.pagesWanted)
		}
		n := int(min(count, uint32(spare), uint32(max(0, c.outSize-prm.ManagePagesOut.Size)/8)))
		keep := len(c.firmwarePages) - n
		for i, page := range c.firmwarePages[keep:] {
			be.PutUint64(prm.ReturnedList.In(c.out)[8*i:], page)
		}
		prm.ReturnedCount.Set(c.out, uint32(n))
		c.firmwarePages = c.firmwarePages[:keep]
	default:
		require(false, "unknown op_mod %d", c.opMod())
	}
}

// touch writes to one of firmware's pages, which faults if it is not mapped.
func (m *Model) touch(page uint64) error {
	return m.bus.Write(page+prm.FirmwarePageSize-4, []byte{0xde, 0xad, 0xbe, 0xef})
}

func (c *call) queryCapabilities() {
	pages := c.limits
	if c.opMod()&1 != 0 {
		pages = c.caps
	}
	page := pages[prm.CapType(c.opMod()>>1)]
	require(page != nil, "no capabilities of type %#x", c.opMod()>>1)
	copy(c.out[prm.Out.Size:], page)
}

// setCapabilities takes the few fields that are settings, and ignores the rest.
func (c *call) setCapabilities() {
	c.requirePhase(enabled)
	t, given := prm.CapType(c.opMod()>>1), c.in[prm.In.Size:]
	require(c.caps[t] != nil, "no capabilities of type %#x", uint16(t))
	switch t {
	case prm.CapTypeGeneral:
		require(prm.CapLogMaxQP.Get(given) <= prm.CapLogMaxQP.Get(c.limits[t]), "log_max_qp is beyond its limit")
		prm.CapLogMaxQP.Set(c.caps[t], prm.CapLogMaxQP.Get(given))
	case prm.CapTypeRoCE:
		copyFields(c.caps[t], given, prm.RoCECapOwnSourcePort.Field())
	case prm.CapTypeAtomic:
		prm.AtomicCapEndianness.Set(c.caps[t], prm.AtomicCapEndianness.Get(given))
	}
}

func (c *call) initHCA() {
	c.requirePhase(enabled)
	if c.issi != 1 {
		refuse(prm.StatusBadSystemState, "SET_ISSI must come first")
	}
	if len(c.firmwarePages) < bootPages+initPages {
		refuse(prm.StatusNoResources, "firmware has %d of its %d pages", len(c.firmwarePages), bootPages+initPages)
	}
	c.phase, c.pagesWanted = running, bootPages+initPages
}

func (c *call) teardownHCA() {
	for _, page := range c.firmwarePages {
		if err := c.touch(page); err != nil {
			refuse(prm.StatusInternalError, "firmware lost a page: %v", err)
		}
	}
	c.abandonObjects()
	c.phase, c.pagesWanted = enabled, 0
}

func (c *call) queryAdapter() { copy(prm.QueryAdapterPSID.In(c.out), "GOPMD_MODEL") }

package ixgbe

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

// A virtual function has only its queues. It asks the physical function's driver, the PF,
// for everything else. The sources are ixgbevf/regs.h, ixgbevf/mbx.h and ixgbe_sriov.c.
const (
	regVFLinks   = 0x0010
	regVFEIMC    = 0x010c
	regVFMessage = 0x0200
	regVFMailbox = 0x02fc
	regVFPSRType = 0x0300
	vfTxBlocks   = 0x2000
	vfMaxQueues  = 4

	askVersion   = 0x08
	askQueues    = 0x09
	askMode      = 0x0c
	askLinkState = 0x10

	version11, version12 = 2, 3
	modeGroups           = 1
	modeAllMulticast     = 2
)

var vfCounters = []intel.Counter{
	{Name: "rx_good_packets", At: 0x101c}, {Name: "rx_good_bytes", At: 0x1020, Bits: 36}, {Name: "rx_multicast_packets", At: 0x1034},
	{Name: "tx_good_packets", At: 0x201c}, {Name: "tx_good_bytes", At: 0x2020, Bits: 36},
}

// virtual is a virtual function.
type virtual struct {
	adapter
	mailbox intel.Mailbox
	grant
	filter ethdev.Filter // that is wanted
	vlans  []uint16      // that the PF has been asked for
	lost   bool          // the queues are halted until the PF is back
	retry  time.Time
	warned bool
}

// grant is what the PF gives a function that has just been reset.
type grant struct {
	mac      packet.MAC // or zero
	queues   int
	portVLAN bool // the PF tags our frames, and we are not to see that tag
	disabled bool // by the administrator
}

var (
	_ ethdev.MTUSetter     = (*virtual)(nil)
	_ ethdev.MACSetter     = (*virtual)(nil)
	_ ethdev.FilterSetter  = (*virtual)(nil)
	_ ethdev.CounterReader = (*virtual)(nil)
)

func vfTxBlock(queue int) int { return vfTxBlocks + queue*blockLen }

func mailboxIn(regs vfio.Registers) intel.Mailbox {
	return intel.Mailbox{Regs: regs, Control: regVFMailbox, Memory: regVFMessage}
}

func readVFLimits(function *vfio.Device, limits *ethdev.Limits) error {
	bar, err := function.BAR(0)
	if err != nil {
		return err
	}
	g, err := greet(new(mailboxIn(bar.Registers(binary.LittleEndian))))
	limits.MaxQueues, limits.MinDepth, limits.MaxDepth = g.queues, intel.MinDepth, intel.MaxDepth
	return err
}

func disableVFQueues(regs vfio.Registers) {
	regs.Write32(regVFEIMC, 7)
	for i := range vfMaxQueues {
		regs.Write32(rxBlock(i)+intel.RingControl, 0)
		regs.Write32(vfTxBlock(i)+intel.RingControl, 0)
	}
}

// greet resets the function, and learns what it may have. A PF refuses what it is too old to know.
func greet(m *intel.Mailbox) (g grant, err error) {
	disableVFQueues(m.Regs)
	if g.mac, err = m.Reset(); err != nil {
		return g, err
	}
	if _, err = m.Call(askVersion, version12); errors.Is(err, intel.ErrRefused) {
		_, err = m.Call(askVersion, version11)
	}
	g.queues = 1
	if answer, err := m.Call(askQueues); err == nil {
		if answer[3] > 1 {
			return g, errors.New("the physical function uses traffic classes (DCB), which this driver does not: turn them off")
		}
		g.queues, g.portVLAN = int(max(min(answer[1], answer[2], vfMaxQueues), 1)), answer[3] == 1
	}
	if answer, err := m.Call(askLinkState); err == nil {
		g.disabled = answer[1] == 0
	}
	if m.NeedsReset() {
		return g, cmp.Or(err, errors.New("the physical function's driver stopped answering"))
	}
	return g, nil
}

func (v *virtual) open(rt *eal.Runtime) error {
	if err := v.openQueues(rt, vfTxBlock, true); err != nil {
		return err
	}
	// The PF's limit on frames allows for one tag.
	v.info.MAC, v.info.OneTag, v.filter = packet.RandomMAC(), true, ethdev.Filter{AllMulticast: true}
	v.mailbox, v.counters = mailboxIn(v.regs), intel.Counters{List: vfCounters, Running: true}
	v.counters.Stale = func() bool { return v.lost || v.mailbox.NeedsReset() }
	if err := v.join(); err != nil {
		return err
	}
	if _, err := kit.Enable(v.function, 0); err != nil {
		return err
	}
	if err := v.startQueues(vfTxBlock, v.rxControl()); err != nil {
		return err
	}
	v.watch(v.followLink)
	return nil
}

// join resets the function, and gives it all its settings.
func (v *virtual) join() (err error) {
	before := v.mac
	g, err := greet(&v.mailbox)
	if err != nil {
		return err
	}
	if v.setup.Queues > g.queues {
		return fmt.Errorf("%d queues: the physical function gives this one %d", v.setup.Queues, g.queues)
	}
	if v.grant, v.vlans = g, nil; g.mac != before && g.mac != (packet.MAC{}) { // the administrator has chosen
		v.info.MAC = g.mac
		v.setup.Changed()
	}
	v.counters.Rebase(v.regs)
	v.regs.Write32(regVFPSRType, uint32(bits.TrailingZeros(uint(len(v.Rx))))<<29) // the bits of the hash that choose a queue
	for i := range v.Rx {
		v.regs.Write32(rxBlock(i)+rxSplit, uint32(oneBuffer|dropIfDry|v.BufferLen>>10))
	}
	return cmp.Or(v.askAddress(), v.askMTU(), v.askFilter())
}

func (v *virtual) rxControl() uint32 {
	if v.portVLAN {
		return stripTags
	}
	return 0
}

// followLink is called every tick. After the PF has been reset, it starts again.
func (v *virtual) followLink() ethdev.Link {
	if !v.lost && v.mailbox.NeedsReset() {
		v.lost = true
		v.Halt()
		return ethdev.Link{Reason: "the physical function has reset this one"}
	}
	if v.lost {
		if time.Now().Before(v.retry) {
			return v.Link()
		}
		if err := v.join(); err != nil {
			v.retry = time.Now().Add(time.Second) // the PF logs each try
			return ethdev.Link{Reason: err.Error()}
		}
		v.lost = false
		for i, r := range v.Rx {
			r.Resume(v.enable(&r.Ring, rxBlock(i), v.rxControl()))
		}
		for i, t := range v.Tx {
			t.Resume(v.enable(&t.Ring, vfTxBlock(i), txPrefetch))
		}
	}
	if v.disabled {
		return ethdev.Link{Reason: "the administrator has disabled this function's link"}
	}
	return linkOf(v.regs.Read32(regVFLinks), "the physical function has no link")
}

// advise adds the remedy to a refusal.
func advise(err error, remedy string) error {
	if errors.Is(err, intel.ErrRefused) {
		return fmt.Errorf("%w: %s", err, remedy)
	}
	return err
}

const trustRemedy = "on the host, run \"ip link set PF vf N trust on\""

func (v *virtual) SetMAC(mac packet.MAC) error {
	return v.configure(func() error { return kit.Change(&v.info.MAC, mac, v.askAddress) })
}

func (v *virtual) askAddress() error { return advise(v.mailbox.SetAddress(v.info.MAC), trustRemedy) }

func (v *virtual) SetMTU(mtu int) error {
	return v.configure(func() error { return kit.Change(&v.info.MTU, mtu, v.askMTU) })
}

// askMTU must succeed for the function to receive anything.
func (v *virtual) askMTU() error {
	return advise(v.mailbox.SetMaxFrame(v.info.MTU+packet.EthernetLen+fcsLen), "raise the MTU of its interface first")
}

// SetFilter is exact only if nothing is to be kept out, as all functions share one multicast table.
func (v *virtual) SetFilter(f ethdev.Filter) (exact bool, err error) {
	return f.Promiscuous && len(f.VLANs) == 0, v.configure(func() error {
		if f.Promiscuous && !v.warned {
			v.warned = true
			v.setup.Log.Warn().Msg("a virtual function of the 82599 cannot be promiscuous: it receives only the addresses and VLANs that its filter lists")
		}
		v.filter = f
		return v.askFilter()
	})
}

func (v *virtual) askFilter() error {
	f, m := v.filter, &v.mailbox
	mode, many := uint32(modeGroups), len(f.Multicast) > intel.MaxGroups
	if f.Promiscuous || f.AllMulticast || many {
		mode = modeAllMulticast
	}
	// The PF answers with the mode that it grants, which is less unless we are trusted.
	if answer, err := m.Call(askMode, mode); many && (err != nil || answer[1] != mode) {
		return fmt.Errorf("%d multicast groups: list at most %d, or %s", len(f.Multicast), intel.MaxGroups, trustRemedy)
	}
	err := cmp.Or(m.SetMulticast(f.Multicast[:min(len(f.Multicast), intel.MaxGroups)]), m.Unicast(0, packet.MAC{})) // 0 clears the list
	for i := 0; err == nil && i < len(f.Unicast); i++ {
		err = advise(m.Unicast(min(i+1, 2), f.Unicast[i]), "list fewer, or "+trustRemedy) // 1 starts the list, and more adds to it
	}
	for _, id := range slices.Concat(v.vlans, f.VLANs) {
		wanted := slices.Contains(f.VLANs, id)
		if err != nil || id == 0 || wanted == slices.Contains(v.vlans, id) {
			continue
		}
		if err = advise(m.SetVLAN(id, wanted), "it has put this function in a VLAN, or has no room for another"); err == nil && wanted {
			v.vlans = append(v.vlans, id)
		} else if err == nil {
			v.vlans = slices.DeleteFunc(v.vlans, func(joined uint16) bool { return joined == id })
		}
	}
	return err
}

// Stop resets the function, so that the PF forgets its addresses.
func (v *virtual) Stop() error {
	return v.stop(func() {
		v.Halt()
		disableVFQueues(v.regs)
		if !v.lost {
			_, _ = v.mailbox.Reset() // a PF that is away has forgotten them already
		}
	})
}

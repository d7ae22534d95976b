package mlx5

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// localPort is the only port that a function has.
	localPort = 1
	// frameOverhead is the Ethernet header, a VLAN tag and the FCS.
	frameOverhead = 22
)

// vfioPort controls the port through registers and the context of its vport.
type vfioPort struct{ *vfioBackend }

func (v *vfioBackend) port() Port { return vfioPort{v} }

// accessRegister sends a register, and replaces it with firmware's answer.
func (v *vfioBackend) accessRegister(id, opMod uint32, register []byte) error {
	in := append(prm.AccessRegIn.Command(prm.OpAccessReg, 0), register...)
	prm.InOpMod.Set(in, opMod)
	prm.AccessRegID.Set(in, id)
	out := make([]byte, len(in))
	if err := v.exec(in, out); err != nil {
		return fmt.Errorf("register %#x: %w", id, err)
	}
	copy(register, prm.AccessRegData.In(out))
	return nil
}

// modifyVport changes one thing in the context, which has extra bytes of list.
func (v *vfioBackend) modifyVport(what prm.Flag, extra int, fill func(vport []byte)) error {
	in := prm.ModifyVportIn.Command(prm.OpModifyNICVportContext, extra)
	what.Set(in, true)
	fill(in[prm.ModifyVportContext.Offset:])
	return v.run(in)
}

func (p vfioPort) queryVport() ([]byte, error) {
	out := prm.QueryVportOut.New()
	err := p.exec(prm.In.Command(prm.OpQueryNICVportContext, 0), out)
	return prm.QueryVportContext.In(out), err
}

func (p vfioPort) MAC() (packet.MAC, error) {
	vport, err := p.queryVport()
	return packet.MAC(prm.VportAddress.In(vport)[prm.MACOffset:]), err
}

func (p vfioPort) MTU() (current, largest int, err error) {
	register := prm.PMTU.New()
	prm.PMTULocalPort.Set(register, localPort)
	if err := p.accessRegister(prm.RegPMTU, prm.RegRead, register); err != nil {
		return 0, 0, err
	}
	vport, err := p.queryVport()
	if err != nil {
		return 0, 0, err
	}
	frame := prm.VportMTU.Get(vport)
	if frame == 0 { // it follows the port until it is set
		frame = prm.PMTUOper.Get(register)
	}
	return int(frame) - frameOverhead, int(prm.PMTUMax.Get(register)) - frameOverhead, nil
}

func (p vfioPort) SetMTU(mtu int) error {
	if mtu < 0 || mtu > int(prm.PMTUAdmin.Max())-frameOverhead {
		return fmt.Errorf("no adapter has an MTU of %d", mtu)
	}
	frame := uint32(mtu + frameOverhead)
	register := prm.PMTU.New()
	prm.PMTULocalPort.Set(register, localPort)
	prm.PMTUAdmin.Set(register, frame)
	if err := p.accessRegister(prm.RegPMTU, prm.RegWrite, register); err != nil {
		return err
	}
	return p.modifyVport(prm.ModifyVportMTU, 0, func(vport []byte) { prm.VportMTU.Set(vport, frame) })
}

func (p vfioPort) SetUp(up bool) error {
	register := prm.PAOS.New()
	prm.PAOSLocalPort.Set(register, localPort)
	prm.PAOSSetAdmin.Set(register, true)
	prm.PAOSAdmin.Set(register, prm.PortDown)
	if up {
		prm.PAOSAdmin.Set(register, prm.PortUp)
	}
	err := p.accessRegister(prm.RegPAOS, prm.RegWrite, register)
	// The port is not a virtual function's to switch. Linux tries, and ignores the answer.
	if refusal := new(*CommandError); errors.As(err, refusal) && slices.Contains(virtualFunctions, p.info.ID.Device) {
		p.log.Debug().Err(err).Msg("cannot set the port's state")
		return nil
	}
	return err
}

// virtualFunctions has the PCI device ids of those among IDs.
var virtualFunctions = []uint16{0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e, 0xa2d3}

// The speed in Mbit/s of each bit of PTYS's two sets of link modes.
var (
	legacySpeeds = [32]int{
		0: 1e3, 1: 1e3, 2: 10e3, 3: 10e3, 4: 10e3, 5: 20e3, 6: 40e3, 7: 40e3, 8: 56e3, 12: 10e3, 13: 10e3, 14: 10e3,
		15: 40e3, 16: 40e3, 18: 50e3, 20: 100e3, 21: 100e3, 22: 100e3, 23: 100e3, 24: 100, 25: 1e3, 26: 10e3,
		27: 25e3, 28: 25e3, 29: 25e3, 30: 50e3, 31: 50e3,
	}
	extendedSpeeds = [32]int{
		0: 100, 1: 1e3, 3: 5e3, 4: 10e3, 5: 40e3, 6: 25e3, 7: 50e3, 8: 50e3, 9: 100e3, 10: 100e3, 11: 100e3,
		12: 200e3, 13: 200e3, 15: 400e3, 16: 400e3, 19: 800e3,
	}
)

func (p vfioPort) Link() (Link, error) {
	out := prm.VportStateOut.New()
	if err := p.exec(prm.In.Command(prm.OpQueryVportState, 0), out); err != nil || prm.VportStateOper.Get(out) != prm.PortUp {
		return Link{}, err
	}
	register := prm.PTYS.New()
	prm.PTYSLocalPort.Set(register, localPort)
	prm.PTYSProtoMask.Set(register, prm.ProtoEthernet)
	if err := p.accessRegister(prm.RegPTYS, prm.RegRead, register); err != nil {
		return Link{}, err
	}
	link := Link{Up: true}
	if mode := prm.PTYSExtOper.Get(register); mode != 0 {
		link.Mbps = extendedSpeeds[bits.TrailingZeros32(mode)]
	} else if mode := prm.PTYSOper.Get(register); mode != 0 {
		link.Mbps = legacySpeeds[bits.TrailingZeros32(mode)]
	}
	return link, nil
}

func (p vfioPort) SetFilter(f Filter) error {
	broadcast := packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	if !slices.Contains(f.Multicast, broadcast) {
		f.Multicast = append(slices.Clip(f.Multicast), broadcast)
	}
	if err := p.setList(prm.ListUnicast, f.Unicast, prm.CapLogMaxCurrentUCList); err != nil {
		return err
	}
	if err := p.claimAddresses(f.Unicast); err != nil {
		return err
	}
	if err := p.setList(prm.ListMulticast, f.Multicast, prm.CapLogMaxCurrentMcList); err != nil {
		return err
	}
	return p.modifyVport(prm.ModifyVportPromisc, 0, func(vport []byte) {
		prm.VportPromiscAll.Set(vport, f.Promiscuous)
		prm.VportPromiscMC.Set(vport, f.AllMulticast)
	})
}

func (p vfioPort) setList(kind uint32, list []packet.MAC, logLimit prm.Field) error {
	if limit := min(1<<logLimit.Get(p.general), prm.VportListSize.Max()); len(list) > int(limit) {
		return fmt.Errorf("the function filters %d addresses of a kind, not %d: use promiscuous mode", limit, len(list))
	}
	return p.modifyVport(prm.ModifyVportList, len(list)*8, func(vport []byte) {
		prm.VportListType.Set(vport, kind)
		prm.VportListSize.Set(vport, uint32(len(list)))
		for i, mac := range list {
			copy(prm.VportList.In(vport)[i*8+prm.MACOffset:], mac[:])
		}
	})
}

package virtio

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	rssKeyLen = 40
	// maxCommandLen holds the RSS table of the most queues that a port can have.
	maxCommandLen = 4096
)

// configure gives a device that has just started the port's first settings.
func (p *pciDevice) configure(info ethdev.Info) (err error) {
	p.Settings = kit.NewSettings(info) // which makes up an address if the device has none
	if pairs := len(p.session.rx); pairs > 1 && p.features.Has(virtio.NetMultiQueue) {
		err = p.command("use several queues", virtio.NetSetPairs, binary.LittleEndian.AppendUint16(nil, uint16(pairs)))
	}
	if err == nil && p.features.Has(virtio.NetRSS) {
		err = p.SetRSS(kit.EvenRSS(p.setup.RxQueues, p.rssTableLen(), info.RSSFields))
	}
	if err == nil && p.features.Has(virtio.NetControlRx) {
		err = p.filterAddresses(ethdev.Filter{AllMulticast: true})
	}
	if err == nil && info.MAC == (packet.MAC{}) && p.features.Has(virtio.NetControlMAC) {
		err = p.SetMAC(p.Info().MAC)
	}
	return err
}

// command sends a message on the control ring, and waits for the answer.
func (p *pciDevice) command(action string, command virtio.NetCommand, data []byte) error {
	const ackAt, headAt, dataAt = 0, 2, 4
	s, r := p.session, p.session.control
	if s.ctx.Err() != nil {
		return fmt.Errorf("cannot %s: %w", action, context.Cause(s.ctx))
	}
	r.scratch[ackAt] = virtio.NetError
	binary.BigEndian.PutUint16(r.scratch[headAt:], uint16(command))
	copy(r.scratch[dataAt:], data)
	r.offerChain(mbuf.Buf{}, []piece{
		{addr: r.scratchAddr + headAt, length: dataAt - headAt},
		{addr: r.scratchAddr + dataAt, length: uint32(len(data))},
		{addr: r.scratchAddr + ackAt, length: 1, flags: virtio.DescWrite},
	})
	r.publish()
	r.notify()
	var slots int
	var err error
	if !kit.Await(deviceTimeout, func() bool { slots, err = r.completed(); return slots > 0 || err != nil || s.ctx.Err() != nil }) {
		err = fmt.Errorf("the device did not answer a command within %v", deviceTimeout)
	}
	if slots == 0 || err != nil {
		s.fail(err) // it may yet read the message, so there can be no other
		return fmt.Errorf("cannot %s: %w", action, context.Cause(s.ctx))
	}
	if r.retire(slots, mbuf.Free); r.scratch[ackAt] != virtio.NetOK {
		return fmt.Errorf("the device refused to %s", action)
	}
	return nil
}

func (p *pciDevice) SetMAC(mac packet.MAC) error {
	if p.features.Has(virtio.NetControlMAC) {
		if err := p.command("change its address", virtio.NetSetMAC, mac[:]); err != nil {
			return err
		}
	} else if mac != p.Info().MAC {
		return fmt.Errorf("the device has a fixed address: %w", errors.ErrUnsupported)
	}
	return p.Settings.SetMAC(mac)
}

// rssTableLen is the power of two that a software device would have, or less if
// this one holds less.
func (p *pciDevice) rssTableLen() int {
	usual := 1 << bits.Len(uint(max(kit.UsualRSSTable, p.setup.RxQueues)-1))
	return min(usual, 1<<bits.Len16(p.config.Read16(virtio.NetConfigRSSTableLen))>>1)
}

func (p *pciDevice) RSS() ethdev.RSS { return p.rss }

func (p *pciDevice) SetRSS(rss ethdev.RSS) error {
	le := binary.LittleEndian
	data := le.AppendUint32(nil, uint32(rss.Fields))
	data = le.AppendUint16(data, uint16(len(rss.Table)-1))
	data = le.AppendUint16(data, 0) // the queue of packets without a hash
	for _, queue := range rss.Table {
		data = le.AppendUint16(data, queue)
	}
	data = le.AppendUint16(data, uint16(len(p.session.tx)))
	data = append(append(data, byte(len(rss.Key))), rss.Key...)
	err := p.command("set up RSS", virtio.NetSetRSS, data)
	if err == nil {
		p.rss = rss
	}
	return err
}

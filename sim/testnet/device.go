package testnet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const driverName = "net_testnet"

// plugged is how the driver finds a runtime's links.
type plugged struct{ ports []*Port }

func init() {
	copies := func(*eal.DeviceArgs, ethdev.Config) ethdev.Needs { return ethdev.Needs{} }
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: copies, Open: open})
}

func open(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	if err := args.Err(); err != nil {
		return nil, err
	}
	ports := eal.Shared[plugged](rt).ports
	i := slices.IndexFunc(ports, func(p *Port) bool { return p.name == args.Name() })
	if i < 0 {
		return nil, fmt.Errorf("%s is no port of a test network: see testnet.Config.Ports", args.Name())
	}
	return ethdev.NewPort(rt, driverName, args.Name(), config, func(s ethdev.Setup) (ethdev.Backend, error) {
		const usualMTU = 1500
		p := ports[i]
		d := &device{link: p, id: s.Port, queues: make([]queue, s.RxQueues),
			Settings: kit.NewSettings(ethdev.Info{MAC: p.firstMAC(), MTU: usualMTU, RSSFields: packet.HashAll})}
		if err := d.SetRSS(kit.DefaultRSS(s.RxQueues)); err != nil {
			return nil, err
		}
		p.plug(d)
		return d, nil
	})
}

func (p *Port) plug(d *device) {
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	p.device = d
}

func (p *Port) toProgram(index int, frame []byte) error {
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	d := p.device
	if d == nil {
		return errors.New("the port is not open: call Start first")
	}
	if index == ByRSS {
		hash, _ := d.hasher.Frame(frame)
		index = int(d.rss.Table[hash%uint32(len(d.rss.Table))])
	}
	switch {
	case index < 0 || index >= len(d.queues):
		return fmt.Errorf("it is for queue %d, and the program has opened %d", index, len(d.queues))
	case p.Depth > 0 && len(d.queues[index].frames) >= p.Depth:
		d.missed++
	default:
		d.queues[index].frames = append(d.queues[index].frames, frame)
	}
	return nil
}

// device is the program's end of a link. The network's lock guards it.
type device struct {
	kit.Settings
	link   *Port
	id     uint16
	queues []queue
	rss    ethdev.RSS
	hasher *packet.Hasher
	missed uint64
}

type queue struct {
	device *device
	frames [][]byte
}

func (d *device) Link() ethdev.Link        { return ethdev.Link{Up: true} }
func (d *device) Close() error             { return nil }
func (d *device) RSS() ethdev.RSS          { return d.rss }
func (d *device) Sender(int) ethdev.Sender { return d }

func (d *device) Stop() error {
	d.link.plug(nil)
	return nil
}

func (d *device) Receiver(index int) ethdev.Receiver {
	d.queues[index].device = d
	return &d.queues[index]
}

func (d *device) SetRSS(rss ethdev.RSS) error {
	d.link.net.mu.Lock()
	defer d.link.net.mu.Unlock()
	hasher, err := packet.NewHasher(rss.Key, rss.Fields)
	if err == nil {
		d.rss, d.hasher = rss, hasher
	}
	return err
}

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	d.link.net.mu.Lock()
	defer d.link.net.mu.Unlock()
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.missed}
}

func (d *device) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	for _, b := range bufs {
		frame := make([]byte, b.Len())
		b.CopyTo(frame, 0)
		d.link.net.launch(flight{port: d.link, frame: frame}, d.link.Out)
	}
	q.Cache().Free(bufs...)
	return len(bufs)
}

func (r *queue) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	r.device.link.net.mu.Lock()
	defer r.device.link.net.mu.Unlock()
	for ; n < len(bufs) && len(r.frames) > 0; r.frames = r.frames[1:] {
		frame := r.frames[0]
		if len(frame) < packet.EthernetLen {
			q.Count(ethdev.RxError, 1)
			continue
		} else if len(frame) > q.MaxFrame() {
			q.Count(ethdev.RxTooLong, 1)
			continue
		}
		b, ok := q.Cache().Alloc()
		if !ok || !q.Cache().Write(b, frame) {
			q.Cache().Free(b)
			q.Count(ethdev.RxNoBuffer, 1)
			break
		}
		b.SetPort(r.device.id)
		bufs[n] = b
		n, bytes = n+1, bytes+len(frame)
	}
	return n, bytes
}

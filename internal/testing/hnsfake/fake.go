// Package hnsfake is an hns device that does no work: it agrees to every command,
// shows what was written to it, and completes requests when told to. Both pmd/hns
// and rdma-core's libhns run on it, so that their bytes and their speed compare.
package hnsfake

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sim/uverbsmock"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	_ "github.com/gopmd/gopmd/pmd/hns" // the provider under test
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
)

// These are also in libhns.c.
const (
	pdNumber, qpNumber, qkey = 0x123, 0x4567, 0x1234
	cqeSize, directOffset    = 64, 65536
)

var (
	context = hns.Context{CQESize: cqeSize, Config: hns.ConfigExtSGE, MaxInline: 1024}
	peer    = netip.MustParseAddr("192.0.2.2")
	route   = rdma.Route{FlowLabel: 0xabcde, TrafficClass: 0x68, ServiceLevel: 5}
)

// Config describes the device and its one queue pair.
type Config struct {
	Version             uint32 // hns.HIP08 or hns.HIP09
	Flags               uint64 // as in hns.QP
	Transport           rdma.Transport
	SGEs, Inline, Depth int
}

// Shape returns how the queue pair's buffer is divided.
func (c Config) Shape() hns.Shape {
	wish := hns.Wish{UD: c.Transport == rdma.UD, SendDepth: c.Depth, ReceiveDepth: c.Depth, SendSGEs: c.SGEs, ReceiveSGEs: c.SGEs, Inline: c.Inline}
	return hns.ShapeOf(wish, c.Version, context)
}

// Device is the device with pmd/hns on it, ready to send.
type Device struct {
	CQ *rdma.CQ
	QP *rdma.QP
	AH *rdma.AH // for UD

	config    Config
	host      *sim.Host
	rt        *eal.Runtime
	file      int    // of the doorbell page, then the direct one
	pages     []byte // the same, mapped
	qp        hns.CreateQP
	cq        []byte
	completed int
}

// Open makes a device.
func Open(c Config) (*Device, error) {
	d := &Device{config: c, host: sim.New(sim.Config{}), file: -1}
	if err := errors.Join(d.plugIn(), d.open()); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) plugIn() (err error) {
	slot, err := d.host.Attach(function{}, sim.Slot{Driver: "hns3"})
	if err != nil {
		return err
	}
	if d.file, err = unix.MemfdCreate("doorbells", unix.MFD_CLOEXEC); err != nil {
		return err
	}
	if err := unix.Ftruncate(d.file, directOffset+hns.DirectWQESize); err != nil {
		return err
	}
	if d.pages, err = unix.Mmap(d.file, 0, directOffset+hns.DirectWQESize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	uverbsmock.Add(d.host, uverbs.Device{Name: "hns_0", Node: uverbs.NodeDir + "/uverbs0", PCI: slot.Address()}, rdmaabi.DriverHNS, func(*uverbsmock.Events) uverbsmock.Driver {
		return uverbsmock.Driver{Serve: d.serve, Mmap: func(offset int64, _ int) (int, int64, error) { return d.file, offset, nil }}
	})
	return nil
}

func (d *Device) open() (err error) {
	if d.rt, err = eal.Init(eal.Config{Host: d.host, Memory: hugepage.Config{Policy: hugepage.Never}}); err != nil {
		return err
	}
	device, err := rdma.Open(d.rt, "hns_0", rdma.Config{Loopback: rdma.LoopbackOff})
	if err != nil {
		return err
	}
	pd, err := device.NewPD()
	if err != nil {
		return err
	}
	c := d.config
	if d.CQ, err = device.NewCQ(rdma.CQConfig{Depth: 2 * c.Depth}); err != nil {
		return err
	}
	if d.QP, err = pd.NewQP(rdma.QPConfig{
		Transport: c.Transport, SendCQ: d.CQ, SendDepth: c.Depth, ReceiveDepth: c.Depth, SendSGEs: c.SGEs, ReceiveSGEs: c.SGEs, Inline: c.Inline, QKey: qkey, Route: route,
	}); err != nil {
		return err
	}
	if c.Transport == rdma.RC {
		return d.QP.Connect(rdma.Endpoint{Addr: peer, QPN: 1, MTU: 4096})
	}
	d.AH, err = pd.NewAH(rdma.AHConfig{Addr: peer, Route: route})
	return err
}

// Close removes the device.
func (d *Device) Close() (err error) {
	if d.rt != nil {
		err = d.rt.Close()
	}
	return errors.Join(err, d.host.Close(), unix.Munmap(d.pages), unix.Close(d.file))
}

func (d *Device) serve(r *uverbs.Request) error {
	var core, private []byte
	switch in := r.In(uverbs.AttrDriverIn); {
	case r.Method == uverbs.MethodGetContext:
		private = uverbs.Encode(context)
	case r.Method == uverbs.MethodQueryGID:
		if uverbs.Decode[uint64](r.In(uverbs.AttrGIDIndex)) != 1 {
			return unix.ENODATA
		}
		copy(r.Out(uverbs.AttrGIDEntry), uverbs.Encode(uverbs.GIDEntry{GID: peer.Prev().As16(), Index: 1, Type: uverbs.GIDTypeRoCEv2}))
	case r.Command() == uverbs.CmdQueryDevice:
		core = uverbs.Encode(uverbs.DeviceAttr{HWVersion: d.config.Version, MaxQPWR: 32768, MaxSGE: 32, MaxCQE: 65536, AtomicCap: 1})
	case r.Command() == uverbs.CmdQueryPort:
		core = uverbs.Encode(uverbs.PortAttr{GIDTableLen: 2, ActiveMTU: 5})
	case r.Command() == uverbs.CmdAllocPD:
		private = uverbs.Encode(hns.PD{Number: pdNumber})
	case r.Command() == uverbs.CmdCreateAH:
		private = uverbs.Encode(hns.AH{MAC: [6]byte{2, 3, 4, 5, 6, 7}})
	case r.Command() == uverbs.CmdCreateCQ:
		d.cq = uverbs.Memory(uverbs.Decode[hns.CreateCQ](in).Buffer, 2*d.config.Depth*cqeSize)
		private = uverbs.Encode(hns.CQ{Flags: hns.CQRecordDoorbell})
	case r.Command() == uverbs.CmdCreateQP:
		d.qp = uverbs.Decode[hns.CreateQP](in)
		core, private = uverbs.Encode(uverbs.QP{Number: qpNumber}), uverbs.Encode(hns.QP{Flags: d.config.Flags, DirectOffset: directOffset})
	}
	if core != nil {
		copy(r.Out(uverbs.AttrCoreOut), core)
	}
	copy(r.Out(uverbs.AttrDriverOut), private)
	return nil
}

// Complete completes the next receive, or the sends up to the one with an index.
func (d *Device) Complete(receive bool, index int) {
	depth := len(d.cq) / cqeSize
	entry := d.cq[d.completed%depth*cqeSize:]
	head := hns.CQEIndex.Bits(uint64(index)) | hns.CQEOwner.Bits(uint64(d.completed/depth+1))
	if receive {
		head |= hns.CQEReceive.Bits(1) | hns.CQEOpcode.Bits(hns.RecvSend)
	}
	binary.LittleEndian.PutUint64(entry[8:], hns.CQEQPN.Bits(qpNumber))
	binary.LittleEndian.PutUint64(entry, head)
	d.completed++
}

// Amend changes a field of the latest completion.
func (d *Device) Amend(field hns.Field, value uint64) {
	field.Set(d.cq[(d.completed-1)*cqeSize%len(d.cq):], value)
}

// Take returns what the provider has written, and clears it: the queue pair's
// buffer, a direct entry, the shared doorbell, and the send and receive records.
func (d *Device) Take() []byte {
	parts := [][]byte{
		uverbs.Memory(d.qp.Buffer, d.config.Shape().Size), d.pages[directOffset:][:hns.WQESize], d.pages[hns.DoorbellAt:][:8],
		uverbs.Memory(d.qp.SendRecord, 4), uverbs.Memory(d.qp.RecvRecord, 4),
	}
	all := slices.Concat(parts...)
	for _, part := range parts {
		clear(part)
	}
	return all
}

// function is the device's place on the PCI bus.
type function struct{ sim.Model }

func (function) Describe() sim.Description {
	return sim.Description{ID: pci.ID{Vendor: hns.Vendor, Device: 0xa228}}
}
func (function) Connect(sim.Bus) {}
func (function) Reset()          {}
func (function) Close() error    { return nil }

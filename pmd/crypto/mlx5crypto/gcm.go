package mlx5crypto

import (
	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// A slot's memory holds what an operation has outside its buffers.
const (
	slotTag  = 64 // after a prm.GCMOpaque
	slotAAD  = slotTag + 16
	maxAAD   = 1024
	slotSize = (slotAAD + maxAAD + 63) &^ 63
)

// extraEntries are those of a job besides its text: the AAD twice, and the tag.
const extraEntries = 3

func gcmCapability(caps *mlx5.Capabilities, segments int) *cryptodev.Capability {
	c := &cryptodev.Capability{
		Algorithm: cryptodev.AESGCM,
		KeySizes:  offered(map[int]bool{16: caps.Crypto.GCM128, 32: caps.Crypto.GCM256}),
		TagSizes:  offered(map[int]bool{12: caps.Crypto.GCMTag96, 16: caps.Crypto.GCMTag128}),
		MaxAAD:    maxAAD, MaxLength: maxLength, MaxSegments: min(segments, (umrEntries(caps, 0)-extraEntries)/2),
	}
	if log := prm.CryptoCapLogMMOMaxSize.Get(caps.Page(prm.CapTypeCrypto)); log > 0 && log < 30 {
		c.MaxLength = min(maxLength, 1<<log-maxAAD-16)
	}
	if min(len(c.KeySizes), len(c.TagSizes), c.MaxSegments, c.MaxLength) < 1 {
		return nil
	}
	return c
}

// gcm does a job in two requests. The engine wants AAD, text and tag in one
// piece, so a UMR joins them under the slot's key. Its queue pair takes no UMR:
// those go on a second one, which then lets the first run.
type gcm struct {
	*lane
	engine, joiner *mlx5.QP
	memory         []byte // by slot
	memoryKey      uint32
	decrypted      bool // in the last job
}

func (d *device) newGCMLane(uar *mlx5.UAR, depth int) (*lane, error) {
	entries := 2*d.gcm.MaxSegments + extraEntries
	blocks := mlx5.Blocks(mlx5.UMRSegments(entries, 0)) + 1 // and a WQESendEnable
	l, err := d.newLane(uar, depth, blocks, mlx5.IndirectKey{Capacity: entries, Access: mlx5.LocalWrite})
	if err != nil {
		return nil, err
	}
	memory, err := d.hca.NewQueueMemory(len(l.jobs) * slotSize)
	if err != nil {
		return nil, err
	}
	d.parts.Push(memory)
	key, err := d.hca.Register(memory.Ring, mlx5.LocalWrite, mlx5.AfterCompletion)
	if err != nil {
		return nil, err
	}
	d.parts.Push(key)
	g := &gcm{lane: l, memory: memory.Ring, memoryKey: key.Value}
	l.codec = g
	if g.engine, err = l.addQP(1, mlx5.QPConfig{UAR: uar, MMO: true, Edit: createWith(prm.QpcCdSlaveSend)}); err != nil {
		return nil, err
	}
	g.joiner, err = l.addQP(blocks, mlx5.QPConfig{UAR: uar, Edit: createWith(prm.QpcCdMaster)})
	return l, err
}

func createWith(flag prm.Flag) func(prm.Opcode, []byte) {
	return func(op prm.Opcode, qpc []byte) {
		if op == prm.OpCreateQP {
			flag.Set(qpc, true)
		}
	}
}

func (g *gcm) memoryOf(slot int) []byte { return g.memory[slot*slotSize:][:slotSize] }

func (g *gcm) post(op *cryptodev.Op, _, slot int) (int, cryptodev.Status) {
	s, memory := sessionOf(op), g.memoryOf(slot)
	addr := mlx5.AddressOf(memory)
	in, out := len(op.AAD)+op.Length, len(op.AAD)+op.Length
	if in == 0 {
		return 0, cryptodev.BadLength // a count of 0 means 2 GiB to the adapter
	}
	if !g.join(op, s, addr) {
		return 0, cryptodev.BadBuffer
	}
	opaque := prm.View[prm.GCMOpaque](memory)
	opaque.Syndrome.Set(0)
	opaque.IV = [12]byte(op.IV[:])
	opaque.TagSize.Set(uint32(s.tagSize))
	opaque.AADSize.Set(uint32(len(op.AAD)))
	copy(memory[slotAAD:], op.AAD)

	kind, flags := uint32(prm.GCMEncrypt), uint8(prm.CtrlFirstErrorOnly)
	if s.decrypt {
		*(*[16]byte)(memory[slotTag:]) = op.Tag
		kind, in = prm.GCMDecrypt, in+s.tagSize
	} else {
		out += s.tagSize
		// After a bad tag the later jobs are posted again, and encrypting twice in
		// place gives plaintext. So this one must not start while a tag is in doubt.
		if g.decrypted {
			flags |= prm.CtrlFence
		}
	}
	g.decrypted = s.decrypt
	var outAddr uint64
	if !op.Dst.IsZero() {
		outAddr = uint64(in)
	}
	key, send := g.keys[slot], &g.engine.Send
	g.joiner.Send.PostUMR(key, g.list, nil, prm.CtrlFirstErrorOnly)
	send.Data(1).Set(s.dek, g.memoryKey, addr)
	send.Data(2).Set(uint32(in), key, 0)
	send.Data(3).Set(uint32(out), key, outAddr)
	send.Post(prm.WQEMMO, prm.OpmodCrypto, 4, flags, kind)
	return op.Length, cryptodev.Pending
}

// join lists the input and then, unless it is in the same place, the output.
func (g *gcm) join(op *cryptodev.Op, s *session, addr uint64) bool {
	g.list = g.list[:0]
	g.addOwn(addr+slotAAD, len(op.AAD))
	ok := g.gather(op.Src, op.Offset, op.Length)
	if s.decrypt {
		g.addOwn(addr+slotTag, s.tagSize)
	}
	if !op.Dst.IsZero() {
		g.addOwn(addr+slotAAD, len(op.AAD))
		ok = ok && g.gather(op.Dst, op.Offset, op.Length)
	}
	if !s.decrypt {
		g.addOwn(addr+slotTag, s.tagSize)
	}
	return ok
}

func (g *gcm) addOwn(addr uint64, length int) {
	if length > 0 {
		g.list = append(g.list, mlx5.Entry{Key: g.memoryKey, Addr: addr, Len: uint64(length)})
	}
}

func (g *gcm) ring() {
	send := &g.joiner.Send
	enable := prm.View[prm.EnableSeg](send.Segment(1))
	*enable = prm.EnableSeg{}
	enable.Limit.Set(uint32(g.engine.Send.Head()))
	enable.QPN.Set(g.engine.Number())
	send.Post(prm.WQESendEnable, 0, 2, prm.CtrlSmallFence|prm.CtrlFirstErrorOnly, 0)
	send.Ring()
}

// finish takes any syndrome from a decryption for a bad tag, whether or not the
// completion was an error: how the engine reports one is not published.
func (g *gcm) finish(op *cryptodev.Op, slot int, failed bool) cryptodev.Status {
	s, memory := sessionOf(op), g.memoryOf(slot)
	switch refused := prm.View[prm.GCMOpaque](memory).Syndrome.Get() != 0; {
	case refused && s.decrypt:
		return cryptodev.AuthFailed
	case refused || failed:
		return cryptodev.DeviceError
	case !s.decrypt:
		copy(op.Tag[:s.tagSize], memory[slotTag:])
	}
	return cryptodev.OK
}

package mlx5model

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

var plainEthernet = make([]byte, prm.SegmentSize)

func (b *bare) numberedPage(first byte) uint64 {
	page := b.page()
	for i := range uint64(4096) {
		b.ram[page+i] = first + byte(i%251)
	}
	return page
}

func (b *bare) expectSent(q *byHand, key uint32, address uint64, want ...[]byte) {
	b.t.Helper()
	frame := slices.Concat(want...)
	if s := b.submit(q, prm.WQESend, 0, plainEthernet, pointer(len(frame), key, address)); s != 0 {
		b.t.Fatalf("%v: %q", s, b.Errors())
	}
	if sent := b.Sent(); len(sent) != 1 || !bytes.Equal(sent[0], frame) {
		b.t.Errorf("sent %x, want %x", sent, frame)
	}
}

func TestKeysTranslate(t *testing.T) {
	b := newBare(t, Config{})
	q, x, y := b.newSQ(), b.numberedPage(1), b.numberedPage(100)
	endOfY, startOfX := b.ram[y+4096-40:][:40], b.ram[x:][:40]

	mtt := b.accept(b.keyCommand(prm.AccessModeMTT, 0x5100, 5000, be.AppendUint64(be.AppendUint64(nil, y), x))) << 8
	b.expectSent(q, mtt, 0x6000-40, endOfY, startOfX)

	ksm := b.accept(b.keyCommand(prm.AccessModeKSM, 0x9000, 8192, slices.Concat(pointer(0, b.key, y), pointer(0, nullKey, 0)))) << 8
	b.expectSent(q, ksm, 0xa000-40, endOfY, make([]byte, 40))

	klm := b.accept(b.keyCommand(prm.AccessModeKLM, 7, 90, slices.Concat(pointer(50, mtt, 0x6000), pointer(40, ksm, 0xa000-40)))) << 8
	b.expectSent(q, klm, 17, b.ram[x+10:][:40], endOfY)
}

func TestBadRequests(t *testing.T) {
	otherDomain := func(b *bare) []byte {
		in := changed(b.keyCommand(prm.AccessModePA, 0, 99, nil), prm.CreateMkeyContext, prm.MkcPD, b.accept(simple(prm.OpAllocPD, 0)))
		return pointer(60, b.accept(in)<<8, 0)
	}
	for _, c := range []struct {
		reason   string
		syndrome prm.CQESyndrome
		data     func(*bare) []byte
	}{
		{"lie outside key", prm.SyndromeLocalProtection, func(b *bare) []byte { return pointer(60, b.key, 1<<20-59) }},
		{"does not exist", prm.SyndromeLocalProtection, func(b *bare) []byte { return pointer(60, b.key+1, 0) }},
		{"is not in PD", prm.SyndromeLocalProtection, otherDomain},
		{"byte count is 0x0", prm.SyndromeLocalLength, func(b *bare) []byte { return pointer(0, b.key, 0) }},
		{"run past the request", prm.SyndromeLocalOperation, func(*bare) []byte { return append(be.AppendUint32(nil, prm.InlineData|13), make([]byte, 12)...) }},
	} {
		b := newBare(t, Config{})
		q := b.newSQ()
		if got := b.submit(q, prm.WQESend, 0, plainEthernet, c.data(b)); got != c.syndrome {
			t.Errorf("%s: got %v, want %v", c.reason, got, c.syndrome)
		}
		b.expectError(c.reason)
		if got := b.submit(q, prm.WQENop, 0); got != prm.SyndromeFlushed || len(b.Sent()) > 0 {
			t.Errorf("%s: the next request got %v, or a frame was sent", c.reason, got)
		}
	}
}

func TestUMR(t *testing.T) {
	b := newBare(t, Config{})
	q, sq, x := b.newQP(prm.OpResetToInitQP, prm.OpInitToRTRQP, prm.OpRTRToRTSQP), b.newSQ(), b.numberedPage(3)
	key := b.accept(changed(b.keyCommand(prm.AccessModeKLM, 0, 0, make([]byte, 64)), prm.CreateMkeyContext, prm.MkcUMREnable.Field(), 1)) << 8
	umr := func(key uint32, entries int, address uint64) prm.CQESyndrome {
		seg, mkc := make([]byte, 48), prm.Mkc.New()
		view := prm.View[prm.UMRSeg](seg)
		view.Flags = prm.UMRInline
		view.KLMOctowords.Set(uint16(entries))
		view.Mask.Set(prm.UMRMaskLen)
		prm.MkcLen.Set(mkc, uint64(20*entries))
		return b.submit(q, prm.WQEUMR, key, seg, mkc, bytes.Repeat(pointer(20, b.key, address), entries))
	}
	for i := range uint64(12) { // the ring wraps within a request
		if s := umr(key, 4, x+i); s != 0 {
			t.Fatalf("%v: %q", s, b.Errors())
		}
		b.expectSent(sq, key, 0, bytes.Repeat(b.ram[x+i:][:20], 4))
	}
	if s := umr(key, 8, x); s != prm.SyndromeBind {
		t.Errorf("too long a list gave %v", s)
	}
	b.expectError("does not fit")
}

func TestDoorbellsArmingAndOverflow(t *testing.T) {
	b := newBare(t, Config{})
	q := b.newSQ()
	events := func() uint32 { return lookUp[*eq](b.Model, EQ, b.eq).producer }
	if b.place(q, prm.WQENop, 0); b.Poll() {
		t.Error("a request ran without a doorbell")
	}
	b.ringUAR(prm.UARArmEQ, b.eq<<24, 0)
	b.ringUAR(prm.UARArmCQ, 0, b.cq)
	b.ringUAR(prm.UARSendDoorbell, 0, 0)
	b.completion()
	if b.submit(q, prm.WQENop, 0); events() != 1 || b.interrupts != 1 {
		t.Errorf("one arming gave %d events and %d interrupts", events(), b.interrupts)
	}
	if b.ringUAR(prm.UARArmCQ, 1, b.cq); events() != 2 || b.interrupts != 1 {
		t.Errorf("arming a CQ that has news, but not its EQ, gave %d events and %d interrupts", events(), b.interrupts)
	}
	for range bareCQEntries + 1 {
		b.place(q, prm.WQENop, 0)
		b.ringUAR(prm.UARSendDoorbell, 0, 0)
	}
	b.expectError("overflowed")
	if event := prm.View[prm.EQE](b.ram[b.eqRing+2*prm.EQESize:]); event.Type != prm.EventCQError {
		t.Errorf("the overflow raised event %#x", event.Type)
	}
}

func TestSharedRingBehindTwoTables(t *testing.T) {
	b := newBare(t, Config{})
	in, ring := b.queueCommand(prm.OpCreateRMP, 5, nil)
	prm.WQType.Set(wqOf(in), wqLinkedList)
	in, _ = b.queueCommand(prm.OpCreateRQ, 0, map[prm.Field]uint32{prm.RqcCQN: b.cq, prm.RqcMemoryType: 1, prm.RqcRMP: b.accept(in)})
	rq := b.accept(in)
	b.accept(stateCommand(prm.OpModifyRQ, rq, prm.QueueReset, prm.QueueReady))
	tir := b.accept(changed(prm.CreateTIRIn.Command(prm.OpCreateTIR, 0), ethContext, prm.TircRQN, rq))
	root, rootGroup := b.newTable(0)
	leaf, leafGroup := b.newTable(1)
	b.accept(entryCommand(root, rootGroup, 0x88b5, prm.DestTable, leaf))
	b.accept(entryCommand(leaf, leafGroup, 0x88b5, prm.DestTIR, tir))
	b.accept(tableCommand(prm.OpSetFlowTableRoot, 64, root, nil))

	buffers := b.page()
	for _, index := range []uint64{0, 5} {
		b.ram[ring.ring+32*index+3] = 5
		copy(b.ram[ring.ring+32*index+16:], pointer(100, b.key, buffers+100*index))
	}
	be.PutUint32(b.ram[ring.ring+4096:], 2)
	for _, index := range []uint64{0, 5} {
		frame := slices.Concat(make([]byte, 12), []byte{0x88, 0xb5}, bytes.Repeat([]byte{byte(index + 1)}, 50))
		b.Inject(make([]byte, 60)) // which matches nothing
		b.Inject(frame)
		b.Poll()
		if cqe := b.completion(); uint64(cqe.WQECounter.Get()) != index || !bytes.Equal(b.ram[buffers+100*index:][:cqe.ByteCount.Get()], frame) {
			t.Errorf("the frame is not in entry %d: %+v", index, cqe)
		}
	}
}

// The key and first case of Microsoft's "Verifying the RSS Hash Calculation".
func TestToeplitz(t *testing.T) {
	key, _ := hex.DecodeString("6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa")
	input := []byte{66, 9, 149, 187, 161, 142, 100, 80, 2794 >> 8, 2794 & 0xff, 1766 >> 8, 1766 & 0xff}
	if ip, tcp := toeplitz(key, input[:8]), toeplitz(key, input); ip != 0x323e8fc2 || tcp != 0x51ccc178 {
		t.Errorf("got %#x and %#x", ip, tcp)
	}
}

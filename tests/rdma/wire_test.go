package rdma_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/rdma/rds"
)

func (e wireEnd) word(at int) uint64 { return binary.NativeEndian.Uint64(e.mr.Bytes()[at:]) }

// The places of wireExercise in each end's memory.
const (
	wireStride  = 6000
	wireRounds  = 24
	wireCounter = 4 * wireRounds * wireStride
)

func wirePattern(round int) []byte {
	data := make([]byte, []int{1, 1024, 1025, 5999, 64, 3001}[round%6])
	_, _ = rand.NewChaCha8([32]byte{byte(round)}).Read(data) // never fails
	return data
}

func (e wireEnd) postReceives() {
	for round := range wireRounds {
		_, err := e.qp.PostReceive([]rdma.Receive{{ID: uint64(round), SGEs: e.span((4*round+2)*wireStride, wireStride)}})
		testenv.Must(e.t, err)
	}
}

// exercise writes patterns to a peer, reads them back, sends them, and counts
// with atomics. The peer has called postReceives, and calls checkExercised next.
func (e wireEnd) exercise(peer rdma.Remote) {
	var requests []rdma.Send
	for round := range wireRounds {
		at, pattern := 4*round*wireStride, wirePattern(round)
		copy(e.mr.Bytes()[at:], pattern)
		requests = append(requests,
			rdma.Send{Op: rdma.OpWrite, SGEs: e.span(at, len(pattern)), Remote: peer.Add(at + 3*wireStride)},
			rdma.Send{Op: rdma.OpRead, SGEs: e.span(at+wireStride, len(pattern)), Remote: peer.Add(at + 3*wireStride)},
			rdma.Send{Op: rdma.OpFetchAdd, SGEs: e.span(wireCounter+16+16*round, 8), Remote: peer.Add(wireCounter), Atomic: rdma.Atomic{Add: 1}},
			rdma.Send{Op: rdma.OpCompareSwap, SGEs: e.span(wireCounter+24+16*round, 8), Remote: peer.Add(wireCounter + 8), Atomic: rdma.Atomic{Compare: uint64(round), Swap: uint64(round + 1)}},
			rdma.Send{Op: rdma.OpSendImm, SGEs: e.span(at, len(pattern)), Imm: 0x01020300 + uint32(round)})
	}
	if !e.do(requests...) {
		e.t.FailNow()
	}
	for round := range wireRounds {
		if !bytes.HasPrefix(e.mr.Bytes()[(4*round+1)*wireStride:], wirePattern(round)) {
			e.t.Errorf("round %d read back other data than it wrote", round)
		}
		if added, swapped := e.word(wireCounter+16+16*round), e.word(wireCounter+24+16*round); added != uint64(round) || swapped != uint64(round) {
			e.t.Errorf("round %d's atomics found %d and %d", round, added, swapped)
		}
	}
}

func (e wireEnd) checkExercised() {
	for round, c := range e.await(wireRounds) {
		pattern := wirePattern(round)
		if c.Status != rdma.OK || c.Op != rdma.OpReceiveImm || c.Imm != 0x01020300+uint32(round) || int(c.Len) != len(pattern) ||
			!bytes.HasPrefix(e.mr.Bytes()[(4*round+2)*wireStride:], pattern) {
			e.t.Errorf("message %d is wrong: %+v", round, c)
		}
	}
	if added, swapped := e.word(wireCounter), e.word(wireCounter+8); added != wireRounds || swapped != wireRounds {
		e.t.Errorf("after %d atomics each, the words are %d and %d", wireRounds, added, swapped)
	}
}

func TestLossyWire(t *testing.T) {
	deviceA, tapA := wireHNS(t, 1, false)
	deviceB, tapB := wireHNS(t, 2, true)
	var faults [3]atomic.Int32
	spoil := func(seed uint64, to *wireTap) func([]byte) {
		random := rand.New(rand.NewPCG(seed, 0))
		var held []byte
		return func(frame []byte) {
			fate := random.IntN(20) // each of the first three has 5%
			if fate < len(faults) {
				faults[fate].Add(1)
			}
			switch fate {
			case 0:
				return
			case 1:
				to.inject(frame)
			case 2:
				frame, held = held, frame
			}
			if frame != nil {
				to.inject(frame)
			}
			if fate != 2 && held != nil {
				to.inject(held)
				held = nil
			}
		}
	}
	tapA.run(t, spoil(1, tapB))
	tapB.run(t, spoil(2, tapA))
	a, b := newWireEnd(t, deviceA, rdma.QPConfig{}), newWireEnd(t, deviceB, rdma.QPConfig{})
	a.join(b)
	for _, ends := range [][2]wireEnd{{a, b}, {b, a}} {
		ends[1].postReceives()
		ends[0].exercise(ends[1].mr.Remote())
		ends[1].checkExercised()
	}
	for i, name := range []string{"lost", "duplicated", "reordered"} {
		if n := faults[i].Load(); n < 10 {
			t.Errorf("only %d frames were %s", n, name)
		}
	}
}

func TestTsharkDecodesOurFrames(t *testing.T) {
	tshark := testenv.Program(t, "tshark", "tshark")
	deviceA, tapA := wireHNS(t, 1, false)
	deviceB, tapB := wireHNS(t, 2, false)
	var mu sync.Mutex
	var capture bytes.Buffer
	writer := pcapgo.NewWriter(&capture)
	testenv.Must(t, writer.WriteFileHeader(1<<16, layers.LinkTypeEthernet))
	record := func(to *wireTap) func([]byte) {
		return func(frame []byte) {
			mu.Lock()
			defer mu.Unlock()
			if err := writer.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame); err != nil {
				t.Error(err)
			}
			to.inject(frame)
		}
	}
	tapA.run(t, record(tapB))
	tapB.run(t, record(tapA))
	config := rdma.QPConfig{Timeout: 10 * time.Second} // so that nothing is sent twice
	a, b := newWireEnd(t, deviceA, config), newWireEnd(t, deviceB, config)
	a.join(b)
	b.postReceives()
	remote := b.mr.Remote()
	for _, r := range []rdma.Send{
		{Op: rdma.OpSend, SGEs: a.span(0, 2049)},
		{Op: rdma.OpWriteImm, SGEs: a.span(0, 5), Remote: remote, Imm: 0xa1b2c3d4},
		{Op: rdma.OpRead, SGEs: a.span(0, 1025), Remote: remote},
		{Op: rdma.OpFetchAdd, SGEs: a.span(0, 8), Remote: remote.Add(64), Atomic: rdma.Atomic{Add: 7}},
		{Op: rdma.OpCompareSwap, SGEs: a.span(0, 8), Remote: remote.Add(64), Atomic: rdma.Atomic{Compare: 7, Swap: 9}},
	} {
		a.do(r)
	}
	file := filepath.Join(t.TempDir(), "roce.pcap")
	mu.Lock()
	err := os.WriteFile(file, capture.Bytes(), 0o600)
	mu.Unlock()
	testenv.Must(t, err)

	args := []string{"-n", "-r", file, "-Y", "infiniband", "-T", "fields", "-E", "occurrence=f"}
	for field := range strings.FieldsSeq("bth.opcode bth.destqp bth.padcnt reth.dmalen immdt atomiceth.swapdt atomiceth.cmpdt atomicacketh.origremdt") {
		args = append(args, "-e", "infiniband."+field)
	}
	output, err := exec.Command(tshark, args...).Output()
	testenv.Must(t, err)
	var got []string
	for line := range strings.Lines(strings.NewReplacer(fmt.Sprintf("0x%06x", a.qp.Number()), "qp", fmt.Sprintf("0x%06x", b.qp.Number()), "qp").Replace(string(output))) {
		if fields := strings.Fields(line); fields[0] != "17" { // how many acknowledgements there are depends on the first PSN
			got = append(got, strings.Join(fields, " "))
		}
	}
	want := []string{"0 qp 0", "1 qp 0", "2 qp 3", "11 qp 3 5 a1b2c3d4", "12 qp 0 1025", "13 qp 0", "15 qp 3", "20 qp 0 7 0", "18 qp 0 0", "19 qp 0 9 7", "18 qp 0 7"}
	if !slices.Equal(got, want) {
		t.Errorf("tshark read\n%q, want\n%q", got, want)
	}
}

// TestMaskedAtomics is of the compare-swap loop, which hns and rxe share.
func TestMaskedAtomics(t *testing.T) {
	device, _ := wireHNS(t, 1, false)
	server := newWireEnd(t, device, rdma.QPConfig{})
	connect := func(t *testing.T) wireEnd {
		client := newWireEnd(t, device, rdma.QPConfig{})
		client.join(server.withQP(rdma.QPConfig{}))
		return client
	}
	if support := device.Capabilities().MaskedAtomics; support != rdma.Emulated {
		t.Errorf("masked atomics are %v", support)
	}

	t.Run("BitByBit", func(t *testing.T) {
		client, random := connect(t), rand.New(rand.NewPCG(1, 1))
		word := server.word(0)
		for round := range 400 {
			sparse := func() uint64 { return random.Uint64() & random.Uint64() & random.Uint64() }
			// These go by way of an RDS control message, which keeps only the operation's own operands.
			control, err := rds.Atomic{
				Op: rdma.OpFetchAdd + rdma.Op(round%4), Remote: server.mr.Remote(), Local: client.mr.Remote().Addr + 8, Token: uint64(round),
				Operands: rdma.Atomic{Add: random.Uint64(), NoCarryMask: sparse(), Compare: word ^ uint64(random.IntN(2))<<random.IntN(64),
					CompareMask: random.Uint64(), Swap: random.Uint64(), SwapMask: random.Uint64()},
			}.AppendControl(nil)
			testenv.Must(t, err)
			a, err := rds.ParseAtomic(control)
			testenv.Must(t, err)
			request, err := a.Request(client.mr)
			testenv.Must(t, err)
			op, operands := a.Operands.Masked(a.Op)
			want := mlx5BitByBit(op, word, operands)
			if n := rds.NotificationOf(client.await(1, request)[0]); n != (rds.Notification{Token: a.Token}) || client.word(8) != word || server.word(0) != want {
				t.Fatalf("%v %+v on %#x: %v, returned %#x, left %#x, want %#x", a.Op, a.Operands, word, n, client.word(8), server.word(0), want)
			}
			word = want
		}
		request, err := rds.Atomic{Op: rdma.OpMaskedFetchAdd, Remote: rdma.Remote{Key: 1}, Local: client.mr.Remote().Addr}.Request(client.mr)
		testenv.Must(t, err)
		if n := rds.NotificationOf(client.await(1, request)[0]); n.Status != rds.RemoteError {
			t.Errorf("a wrong key gave %v", n.Status)
		}
		if _, err := (rds.Atomic{Op: rdma.OpFetchAdd, Local: 8}).Request(client.mr); err == nil {
			t.Error("a result outside the region was accepted")
		}
	})

	t.Run("Contention", func(t *testing.T) {
		const clients, adds = 4, 300 // so that each 8-bit field wraps
		var running sync.WaitGroup
		for i := range clients {
			client := connect(t)
			request := rdma.Send{Op: rdma.OpMaskedFetchAdd, SGEs: client.span(0, 8), Remote: server.mr.Remote().Add(64),
				Atomic: rdma.Atomic{Add: 1<<(8*i) | 1<<32, NoCarryMask: 0x80808080}}
			running.Go(func() { client.do(slices.Repeat([]rdma.Send{request}, adds)...) })
		}
		running.Wait()
		if got, want := server.word(64), uint64(clients*adds<<32|adds%256*0x01010101); got != want {
			t.Errorf("the word is %#x, want %#x", got, want)
		}
	})
}

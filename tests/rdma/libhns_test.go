package rdma_test

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/abi/hns"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/hnsfake"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/rdma"
)

// hnsRequest is a request in a form that both providers can be given.
type hnsRequest struct {
	op            rdma.Op // OpReceive for a receive
	flags         rdma.Flags
	inline        int
	lengths       []int
	first, second uint64 // an atomic's operands, or a datagram's QPN and Q_Key
}

const hnsImmediate = 0x01020304

func (r hnsRequest) forLibhns() string {
	opcode := map[rdma.Op]int{rdma.OpReceive: -1, rdma.OpWriteImm: 1, rdma.OpSend: 2, rdma.OpSendImm: 3, rdma.OpRead: 4, rdma.OpCompareSwap: 5, rdma.OpFetchAdd: 6}[r.op]
	flags := 0
	for bit, set := range []bool{r.flags&rdma.Fence != 0, r.flags&rdma.Unsignaled == 0, r.flags&rdma.Solicited != 0, r.inline > 0} {
		if set {
			flags |= 1 << bit
		}
	}
	if r.inline > 0 {
		r.lengths = []int{r.inline}
	}
	line := fmt.Sprintln(opcode, flags, hnsImmediate, r.first, r.second, len(r.lengths))
	for _, length := range r.lengths {
		line += fmt.Sprintln(length)
	}
	return line
}

func (r hnsRequest) forUs(ah *rdma.AH) rdma.Send {
	s := rdma.Send{
		Op: r.op, Flags: r.flags, Imm: hnsImmediate, Remote: rdma.Remote{Addr: 0x1122334455667788, Key: 0xaabbccdd},
		Atomic: rdma.Atomic{Add: r.first, Compare: r.first, Swap: r.second}, Dest: rdma.Dest{AH: ah, QPN: uint32(r.first), QKey: uint32(r.second)},
	}
	for i := range r.inline {
		s.Inline = append(s.Inline, byte(i*7+1))
	}
	for i, length := range r.lengths {
		s.SGEs = append(s.SGEs, rdma.SGE{Addr: 0x7f0000001000 + uint64(i)*0x1000, Len: uint32(length), Key: 0x100 + uint32(i)})
	}
	return s
}

// hnsBursts returns each request that a queue pair allows, alone and then in
// threes, often enough for every ring to wrap.
func hnsBursts(c hnsfake.Config) (bursts [][]hnsRequest) {
	var table []hnsRequest
	ops := []rdma.Op{rdma.OpSend, rdma.OpSendImm}
	if c.Transport == rdma.RC {
		ops = append(ops, rdma.OpWrite, rdma.OpWriteImm, rdma.OpRead)
		table = []hnsRequest{
			{op: rdma.OpFetchAdd, lengths: []int{8}, first: 0x0102030405060708},
			{op: rdma.OpCompareSwap, lengths: []int{8}, first: 0x1112131415161718, second: 0x2122232425262728},
		}
	}
	add := func(r hnsRequest) {
		r.flags, r.first, r.second = rdma.Flags(len(table)%8), 0xabcdef, []uint64{0x7654321, 0x80000000, 0}[len(table)%3]
		table = append(table, r)
	}
	for _, lengths := range [][]int{{}, {0}, {100}, {1, 2}, {0, 3}, {1, 2, 3}, {4, 0, 5, 6}, {1, 2, 3, 4, 5, 6}} {
		if len(lengths) <= c.SGEs {
			for _, op := range ops {
				add(hnsRequest{op: op, lengths: lengths})
			}
			bursts = append(bursts, []hnsRequest{{op: rdma.OpReceive, lengths: lengths}})
		}
	}
	for _, size := range []int{1, 2, 3, 7, 8, 9, 16, 31, 32, 33, 48, 63, 64} {
		for _, op := range ops {
			if size <= c.Inline && op != rdma.OpRead {
				add(hnsRequest{op: op, inline: size})
			}
		}
	}
	bursts = slices.Concat(bursts, slices.Collect(slices.Chunk(table, 1)), slices.Collect(slices.Chunk(table, 3)))
	if c.Flags&hns.QPDirectWQE != 0 {
		// libhns asks a copier of 64-byte blocks for 32 bytes of a direct entry, which
		// crashes on amd64. TestDirectWQE covers lone sends.
		bursts = slices.DeleteFunc(bursts, func(b []hnsRequest) bool { return len(b) == 1 && b[0].op != rdma.OpReceive })
	}
	return slices.Repeat(bursts, 12)
}

// TestMatchesLibhns compares all that the device would see after each burst: the
// three rings and every kind of doorbell.
func TestMatchesLibhns(t *testing.T) {
	testenv.Program(t, "gcc", "gcc")
	if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil {
		testenv.Missing(t, "install libibverbs-dev")
	}
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("the oracle is for amd64 and arm64")
	}
	libhns := hnsfake.Libhns(t.TempDir())
	vt.Check(t, libhns.Build())
	const records, all = hns.QPSendRecord | hns.QPRecvRecord, hns.QPSendRecord | hns.QPRecvRecord | hns.QPOwnerDoorbell | hns.QPDirectWQE
	// rdma-core 44 sizes the extended ring by SGEs alone, so these leave room for their inline data.
	for name, c := range map[string]hnsfake.Config{
		"HIP08":            {Version: hns.HIP08, Flags: records, SGEs: 6, Inline: 32},
		"HIP08 no records": {Version: hns.HIP08, SGEs: 1},
		"HIP09":            {Version: hns.HIP09, Flags: all, SGEs: 6, Inline: 64},
		"HIP09 not direct": {Version: hns.HIP09, Flags: records | hns.QPOwnerDoorbell, SGEs: 6, Inline: 64},
		"HIP09 UD":         {Version: hns.HIP09, Flags: all, SGEs: 4, Inline: 64, Transport: rdma.UD},
		"HIP09 UD plain":   {Version: hns.HIP09, Flags: records, SGEs: 1, Inline: 16, Transport: rdma.UD},
	} {
		c.Depth = hns.MinDepth
		t.Run(name, func(t *testing.T) { compareWithLibhns(t, libhns, c) })
	}
}

func compareWithLibhns(t *testing.T, libhns hnsfake.Libhns, c hnsfake.Config) {
	bursts, shape := hnsBursts(c), c.Shape()
	var script bytes.Buffer
	for _, burst := range bursts {
		fmt.Fprintln(&script, len(burst), shape.Size)
		for _, r := range burst {
			script.WriteString(r.forLibhns())
		}
	}
	output := bytes.NewBuffer(vt.Must(libhns.Run(c, &script))(t))
	d := vt.Must(hnsfake.Open(c))(t)
	defer func() { vt.Check(t, d.Close()) }()
	sent := 0
	for _, burst := range bursts {
		var requests []rdma.Send
		for _, r := range burst {
			requests = append(requests, r.forUs(d.AH))
		}
		receive := burst[0].op == rdma.OpReceive
		if receive {
			vt.Must(d.QP.PostReceive([]rdma.Receive{{SGEs: requests[0].SGEs}}))(t)
		} else {
			sent += vt.Must(d.QP.PostSend(requests))(t)
		}
		if d.Complete(receive, sent-1); d.CQ.Poll(make([]rdma.Completion, 2)) != 1 {
			t.Fatalf("%+v did not complete", burst)
		}
		ours := d.Take()
		theirs := output.Next(len(ours))
		if !receive {
			moveFence(theirs[:shape.ExtOffset])
			wrapInline(theirs[shape.ExtOffset:], theirs[shape.RecvOffset:][:c.Inline])
		}
		for at := 0; at < len(ours); at += hns.WQESize {
			if end := min(at+hns.WQESize, len(ours)); !bytes.Equal(ours[at:end], theirs[at:end]) {
				t.Fatalf("%+v, after %d sends, at %d in %+v:\nours   %x\nlibhns %x", burst, sent, at, shape, ours[at:end], theirs[at:end])
			}
		}
	}
}

// moveFence removes one of two differences. For a fence, rdma-core 44 sets the bit named
// FENCE; since commit c4119911c it sets the one named SO, as we do.
func moveFence(sendRing []byte) {
	const oldFence hns.Field = 9<<16 | 9
	for entry := range slices.Chunk(sendRing, hns.WQESize) {
		if oldFence.Get(entry) != 0 {
			oldFence.Set(entry, 0)
			hns.RCFence.Set(entry, 1)
		}
	}
}

// wrapInline removes the other. rdma-core 44 lets inline data run off the end of the
// extended ring, into the receive ring; later versions wrap it, as we do.
func wrapInline(extendedRing, spilled []byte) {
	for i, b := range spilled {
		extendedRing[i] |= b
	}
	clear(spilled)
}

// TestDirectWQE wants the ring's entry, with what hns_roce_write_dwqe adds to it.
func TestDirectWQE(t *testing.T) {
	needHnsDoorbells(t)
	c := hnsfake.Config{Version: hns.HIP09, Flags: hns.QPDirectWQE, SGEs: 2, Depth: hns.MinDepth}
	d := vt.Must(hnsfake.Open(c))(t)
	defer func() { vt.Check(t, d.Close()) }()
	vt.Must(d.QP.PostSend([]rdma.Send{hnsRequest{op: rdma.OpWriteImm, lengths: []int{1, 2}}.forUs(nil)}))(t)
	written := d.Take()
	// Service level 5 is split around the flags, the producer index is 1, and the top bit says direct.
	want := slices.Concat([]byte{0x84 | 1<<5, 0x01 | 1<<5 | 1<<7, 0, 1 << 7}, written[4:hns.WQESize])
	if got := written[c.Shape().Size:][:hns.WQESize]; !bytes.Equal(got, want) {
		t.Errorf("the direct entry is\n%x; want\n%x", got, want)
	}
}

func TestBurstsDoNotAllocate(t *testing.T) {
	needHnsDoorbells(t)
	d := vt.Must(hnsfake.Open(hnsfake.Config{Version: hns.HIP09, Flags: hns.QPDirectWQE, SGEs: 3, Inline: 64, Depth: hns.MinDepth}))(t)
	defer func() { vt.Check(t, d.Close()) }()
	sends := []rdma.Send{{SGEs: []rdma.SGE{{Len: 1}}}, {Inline: make([]byte, 64)}, {Op: rdma.OpMaskedFetchAdd, SGEs: []rdma.SGE{{Len: 8}}}}
	recvs, completions, sent := []rdma.Receive{{}}, make([]rdma.Completion, 4), 0
	if n := testing.AllocsPerRun(100, func() {
		n, _ := d.QP.PostSend(sends)
		_, _ = d.QP.PostReceive(recvs)
		sent += n
		d.Complete(false, sent-1)
		if d.Complete(true, 0); n != len(sends) || d.CQ.Poll(completions) != 2 {
			t.Fatal("the burst did not complete")
		}
	}); n != 0 {
		t.Errorf("a burst made %v allocations", n)
	}
}

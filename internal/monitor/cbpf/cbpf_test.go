package cbpf

import (
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// Package internal/tool/tcpdump compares the machine with tcpdump's.

func TestCheckRefuses(t *testing.T) {
	accept := Instruction{Op: ret, K: 1}
	for want, programs := range map[string][][]Instruction{
		"1 to 4096":         {nil, make([]Instruction, MaxInstructions+1)},
		"past the end":      {{{Op: ld}}, {{Op: jmp, K: 1<<32 - 1}, accept}, {{Op: jmp | unix.BPF_JEQ, Jf: 1}, accept}},
		"word 16":           {{{Op: st, K: 16}, accept}, {{Op: ldx | unix.BPF_MEM, K: 16}, accept}},
		"only Linux":        {{{Op: ldByte, K: 0xfffff030}, accept}},
		"unknown operation": {{{Op: 0x100}, accept}, {{Op: ret | unix.BPF_X}, accept}},
	} {
		for _, code := range programs {
			_, err := Check(code)
			testenv.WantError(t, err, want)
		}
	}
}

func TestAnyCheckedProgramEnds(t *testing.T) {
	testenv.Seeded(t)
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
	rapid.Check(t, func(r *rapid.T) {
		code := []Instruction{{Op: ret | unix.BPF_A}}
		for range 100 {
			in := Instruction{Op: uint16(rapid.Byte().Draw(r, "op")), Jt: rapid.Byte().Draw(r, "jt") % 4, K: rapid.Uint32().Draw(r, "k")}
			if longer := append([]Instruction{in}, code...); in.check(uint32(len(code))) == nil && in.Op&classBits != ret {
				code = longer
			}
		}
		program, err := Check(code)
		testenv.Must(t, err)
		b := pooltest.Packet(t, cache, pooltest.Noise(1, rapid.IntRange(1, 300).Draw(r, "length")))
		defer cache.Free(b)
		if rapid.Bool().Draw(r, "tagged") {
			b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
		}
		program.Match(b)
	})
}

// BenchmarkMatch rejects a UDP datagram with the IPv4 half of "udp dst port 53".
func BenchmarkMatch(b *testing.B) {
	raw, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: 12, Size: 2}, bpf.JumpIf{Val: 0x800, SkipFalse: 8},
		bpf.LoadAbsolute{Off: 23, Size: 1}, bpf.JumpIf{Val: 17, SkipFalse: 6},
		bpf.LoadAbsolute{Off: 20, Size: 2}, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x1fff, SkipTrue: 4},
		bpf.LoadMemShift{Off: 14}, bpf.LoadIndirect{Off: 16, Size: 2}, bpf.JumpIf{Val: 53, SkipFalse: 1},
		bpf.RetConstant{Val: 1}, bpf.RetConstant{},
	})
	var code []Instruction
	for _, in := range raw {
		code = append(code, Instruction(in))
	}
	program, checkErr := Check(code)
	testenv.Must(b, err, checkErr)
	cache := pooltest.Cache(b, pooltest.New(b, mbuf.PoolConfig{}))
	frame := pooltest.Packet(b, cache, []byte{12: 8, 14: 0x45, 23: 17, 59: 0})
	defer cache.Free(frame)
	for b.Loop() {
		program.Match(frame)
	}
}

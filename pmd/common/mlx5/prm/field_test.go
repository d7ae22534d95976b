package prm

import (
	"bytes"
	"testing"
)

// setBits is the manual's rule, a bit at a time.
func setBits(b []byte, offset, width int, v uint32) {
	for i := range width {
		at, bit := offset+i, byte(v>>(width-1-i)&1)
		b[at/8] = b[at/8]&^(0x80>>(at%8)) | bit<<(7-at%8)
	}
}

func TestEveryPlaceInAWord(t *testing.T) {
	defer func(saved []Declaration) { declarations = saved }(declarations)
	const value = 0x9e3779b9
	for offset := 32; offset < 64; offset++ {
		for width := 1; offset+width <= 64; width++ {
			f := Layout{}.field("test", offset, width)
			got, want := bytes.Repeat([]byte{0xa5}, 12), bytes.Repeat([]byte{0xa5}, 12)
			f.Set(got, value)
			setBits(want, offset, width, value)
			if !bytes.Equal(got, want) || uint64(f.Get(got)) != value&(1<<width-uint64(1)) {
				t.Fatalf("%d bits at %d: stored %x, want %x; read %#x", width, offset, got, want, f.Get(got))
			}
		}
	}
}

func TestAccessDoesNotAllocate(t *testing.T) {
	in := CreateMkeyIn.New()
	if n := testing.AllocsPerRun(10, func() {
		mkc := CreateMkeyContext.In(in)
		MkcLen.Set(mkc, uint64(MkcPD.Get(mkc)))
		MkcFree.Set(mkc, View[CQE](in).Failed())
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestCompletionSyndromes(t *testing.T) {
	b := make([]byte, CQESize)
	*View[ErrorCQE](b) = ErrorCQE{Syndrome: SyndromeFlushed, VendorSyndrome: 0x79, OpOwn: uint8(CQEResponseError) << 4}
	if c := View[CQE](b); !c.Failed() || c.Syndrome() != SyndromeFlushed || c.VendorSyndrome() != 0x79 {
		t.Errorf("an error completion reads as %+v", c)
	}
}

package barrier_test

import (
	"encoding/binary"
	"testing"
)

func TestCopyRelaxedKeepsTheOrderOfBytes(t *testing.T) {
	const text = "sixteen letters."
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		mem := guardedBytes(t, 24)
		newRegion(t, mem, order).CopyRelaxed(8, []byte(text))
		if want := string(make([]byte, 8)) + text; string(mem) != want {
			t.Errorf("%v: memory is %q, want %q", order, mem, want)
		}
	}
}

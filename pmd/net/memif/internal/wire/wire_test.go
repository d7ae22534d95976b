package wire

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
)

// at is a field's place in memif_msg_t, and the value that the test gives it.
type at struct {
	offset, size int
	value        uint64
}

func (f at) put(data []byte) {
	switch field := data[f.offset:]; f.size {
	case 1:
		field[0] = byte(f.value)
	case 2:
		binary.NativeEndian.PutUint16(field, uint16(f.value))
	case 4:
		binary.NativeEndian.PutUint32(field, uint32(f.value))
	case 8:
		binary.NativeEndian.PutUint64(field, f.value)
	}
}

// The types and offsets are those of DPDK's drivers/net/memif/memif.h.
var layouts = []struct {
	kind    uint64
	message Message
	fields  []at
}{
	{1, &Ack{}, nil},
	{2, &Hello{Name: [32]byte{1, 31: 2}, MinVersion: 3, MaxVersion: 4, MaxRegion: 5, MaxToClient: 6, MaxToServer: 7, MaxLog2RingSize: 8},
		[]at{{2, 1, 1}, {33, 1, 2}, {34, 2, 3}, {36, 2, 4}, {38, 2, 5}, {40, 2, 6}, {42, 2, 7}, {44, 1, 8}}},
	{3, &Init{Version: 1, ID: 2 << 24, Mode: 3, Secret: [24]byte{4, 23: 5}, Name: [32]byte{6, 31: 7}},
		[]at{{2, 2, 1}, {4, 4, 2 << 24}, {8, 1, 3}, {9, 1, 4}, {32, 1, 5}, {33, 1, 6}, {64, 1, 7}}},
	{4, &AddRegion{Index: 1, Size: 2<<56 | 3}, []at{{2, 2, 1}, {4, 8, 2<<56 | 3}}},
	{5, &AddRing{Flags: 1, Index: 2, Region: 3, Offset: 4 << 24, Log2Size: 5, PrivateHeaderSize: 6 << 8},
		[]at{{2, 2, 1}, {4, 2, 2}, {6, 2, 3}, {8, 4, 4 << 24}, {12, 1, 5}, {13, 2, 6 << 8}}},
	{6, &Connect{Name: [32]byte{1, 31: 2}}, []at{{2, 1, 1}, {33, 1, 2}}},
	{7, &Connected{Name: [32]byte{1, 31: 2}}, []at{{2, 1, 1}, {33, 1, 2}}},
	{8, &Disconnect{Code: 1 << 24, Reason: [96]byte{2, 95: 3}}, []at{{2, 4, 1 << 24}, {6, 1, 2}, {101, 1, 3}}},
}

func TestMessageLayout(t *testing.T) {
	for _, l := range layouts {
		want := make([]byte, 128)
		for _, f := range append(l.fields, at{0, 2, l.kind}) {
			f.put(want)
		}
		if got := Encode(l.message); !bytes.Equal(got, want) {
			t.Errorf("%T:\n got %x\nwant %x", l.message, got, want)
		}
		if got, err := Decode(want); err != nil || !reflect.DeepEqual(got, l.message) {
			t.Errorf("%T decodes as %+v, %v", l.message, got, err)
		}
	}
}

func TestRingLayout(t *testing.T) {
	header, slot := reflect.TypeFor[Header](), reflect.TypeFor[Slot]()
	if header.Size() != 128 || HeaderSize != 128 || slot.Size() != 16 || DescriptorSize != 16 {
		t.Errorf("a header has %d bytes and a slot %d", header.Size(), slot.Size())
	}
	for kind, offsets := range map[reflect.Type]map[string]uintptr{
		header:                        {"Cookie": 0, "Flags": 4, "Head": 6, "Tail": 64},
		slot:                          {"Descriptor": 0},
		reflect.TypeFor[Descriptor](): {"Flags": 0, "Region": 2, "Length": 4, "Offset": 8},
	} {
		for name, want := range offsets {
			if f, ok := kind.FieldByName(name); !ok || f.Offset != want {
				t.Errorf("%v.%s is at %d, want %d", kind, name, f.Offset, want)
			}
		}
	}
}

func TestText(t *testing.T) {
	var field [8]byte
	if SetText(field[:], strings.Repeat("a", 9)); Text(field[:]) != "aaaaaaa" {
		t.Errorf("a long text is stored as %q", field)
	}
	if got := Text([]byte("no end")); got != "no end" {
		t.Errorf("a full field reads as %q", got)
	}
}

func FuzzDecode(f *testing.F) {
	for _, l := range layouts {
		f.Add(Encode(l.message))
	}
	f.Add([]byte{1})
	f.Add(bytes.Repeat([]byte{0xff}, MessageSize))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			return
		}
		if n := 2 + binary.Size(m); len(data) != MessageSize || !bytes.Equal(Encode(m)[:n], data[:n]) {
			t.Errorf("%x decodes as %+v", data, m)
		}
	})
}

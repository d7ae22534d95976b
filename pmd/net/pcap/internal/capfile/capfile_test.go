package capfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// fixture builds files field by field, apart from the Encoder.
type fixture struct{ order binary.ByteOrder }

var little, big = fixture{binary.LittleEndian}, fixture{binary.BigEndian}

func (f fixture) fields(values ...any) (data []byte) {
	for _, v := range values {
		var err error
		if data, err = binary.Append(data, f.order, v); err != nil {
			panic(err)
		}
	}
	return data
}

func (f fixture) block(kind uint32, values ...any) []byte {
	body := f.fields(values...)
	body = append(body, make([]byte, (4-len(body)%4)%4)...)
	return f.fields(kind, uint32(len(body)+12), body, uint32(len(body)+12))
}

func (f fixture) section() []byte {
	return f.block(0x0a0d0d0a, uint32(0x1a2b3c4d), uint16(1), uint16(0), int64(-1))
}

func (f fixture) iface(link uint16, snap uint32, options ...any) []byte {
	return f.block(1, link, uint16(0), snap, f.fields(options...))
}

func (f fixture) resolution(r byte) []byte { return f.fields(uint16(9), uint16(1), [4]byte{r}) }
func (f fixture) offset(s int64) []byte    { return f.fields(uint16(14), uint16(8), s) }

func (f fixture) enhanced(iface uint32, ticks uint64, data string) []byte {
	return f.block(6, iface, uint32(ticks>>32), uint32(ticks), uint32(len(data)), uint32(99), []byte(data))
}

func (f fixture) classic(magic, link uint32) []byte {
	return f.fields(magic, uint16(2), uint16(4), uint64(0), uint32(65535), link)
}

func (f fixture) record(seconds, fraction uint32, data string) []byte {
	return f.fields(seconds, fraction, uint32(len(data)), uint32(99), []byte(data))
}

// trickle is a pipe that runs dry before every byte.
type trickle struct {
	data []byte
	dry  bool
}

func (t *trickle) Read(p []byte) (int, error) {
	if t.dry = !t.dry; t.dry {
		return 0, ErrNotYet
	}
	if len(t.data) == 0 {
		return 0, io.EOF
	}
	p[0], t.data = t.data[0], t.data[1:]
	return 1, nil
}

// read requires that a file reads alike from a stream and a slow pipe.
func read(t *testing.T, file []byte) (packets []Packet, end error) {
	t.Helper()
	for i, r := range []*Reader{NewReader(bytes.NewReader(file)), NewReader(&trickle{data: file})} {
		var got []Packet
		var p Packet
		var err error
		for err == nil || errors.Is(err, ErrNotYet) {
			if err = r.Next(&p); err == nil {
				p.Data = append([]byte{}, p.Data...)
				got = append(got, p)
			}
		}
		if r.Close(); i == 0 {
			packets, end = got, err
		} else if !reflect.DeepEqual(got, packets) || err.Error() != end.Error() {
			t.Fatalf("source %d gives %v, %v; a stream gives %v, %v", i, got, err, packets, end)
		}
	}
	return packets, end
}

type sample struct {
	parts [][]byte
	want  []Packet
}

func samples(f, other fixture) map[string]sample {
	timed := func(data string, time int64) Packet { return Packet{[]byte(data), 99, time, true, Ethernet} }
	long := strings.Repeat("x", 99)
	bare := Packet{[]byte(long[:95]), 95, 0, true, Ethernet}
	return map[string]sample{
		"microseconds": {
			[][]byte{f.classic(0xa1b2c3d4, 1), f.record(5, 7, "abc"), f.record(math.MaxUint32, 0, "")},
			[]Packet{timed("abc", 5_000_007_000), timed("", math.MaxUint32*1e9)},
		},
		"nanoseconds with FCS bits": {
			[][]byte{f.classic(0xa1b23c4d, 0x24000001), f.record(5, 7, "abc"), f.record(5, 7, long[:97]), f.record(5, 7, long)},
			[]Packet{{[]byte("abc"), 95, 5_000_000_007, true, Ethernet}, {[]byte(long[:95]), 95, 5_000_000_007, true, Ethernet}, {[]byte(long[:95]), 95, 5_000_000_007, true, Ethernet}},
		},
		"FCS of interfaces and packets": {
			[][]byte{
				f.section(), f.iface(1, 0, uint16(13), uint16(1), [4]byte{4}), f.iface(1, 0, uint16(13), uint16(1), [4]byte{32}), f.iface(1, 0),
				f.enhanced(0, 0, long), f.enhanced(1, 0, long), f.enhanced(2, 0, long),
				f.block(6, uint32(2), uint64(0), uint32(99), uint32(99), []byte(long+"\x00"), uint16(1), uint16(1), [4]byte{}, uint16(2), uint16(4), uint32(4<<5|1)),
			},
			[]Packet{bare, bare, timed(long, 0), bare},
		},
		"snoop": {
			[][]byte{big.fields([]byte("snoop\x00\x00\x00"), uint32(2), uint32(4)), big.fields([]uint32{99, 3, 28, 0, 5, 7}, []byte("abc\x00"))},
			[]Packet{timed("abc", 5_000_007_000)},
		},
		"resolutions and offsets": {
			[][]byte{
				f.section(), f.iface(1, 0), f.iface(1, 0, f.resolution(0x8a), f.offset(-2)), f.iface(1, 0, f.offset(1<<32), f.resolution(12)),
				f.enhanced(0, 1_000_001, "a"), f.enhanced(1, 5<<10|1, "bc"), f.enhanced(2, 1_999_999_999_999, "def"), f.enhanced(0, math.MaxUint64, "g"),
			},
			[]Packet{timed("a", 1_000_001_000), timed("bc", 3_000_976_562), timed("def", 1<<32*1e9+1_999_999_999), {[]byte("g"), 99, 0, false, Ethernet}},
		},
		"sections and kinds of block": {
			[][]byte{
				f.section(), f.iface(1, 3), f.block(0xbad, [40]byte{}), f.block(3, uint32(9), []byte("abc")),
				other.section(), other.iface(113, 0), other.iface(1, 0), other.block(5), other.enhanced(0, 0, "cooked"),
				other.block(2, uint16(1), uint16(7), uint32(0), uint32(4), uint32(3), uint32(99), []byte("old")),
			},
			[]Packet{{[]byte("abc"), 9, 0, false, Ethernet}, {[]byte("cooked"), 99, 0, true, 113}, timed("old", 4000)},
		},
	}
}

// TestSamples also cuts each file at every byte.
func TestSamples(t *testing.T) {
	for _, f := range [][2]fixture{{little, big}, {big, little}} {
		for name, s := range samples(f[0], f[1]) {
			t.Run(fmt.Sprint(f[0].order, " ", name), func(t *testing.T) {
				file := slices.Concat(s.parts...)
				if got, _ := read(t, file); !reflect.DeepEqual(got, s.want) {
					t.Fatalf("got %v\nwant %v", got, s.want)
				}
				start := 0
				for _, part := range s.parts {
					whole, end := read(t, file[:start])
					if !errors.Is(end, io.EOF) {
						t.Fatalf("the first %d bytes end with %v", start, end)
					}
					where := fmt.Sprintf("packet %d at offset %d:", len(whole)+1, start)
					for n := start + 1; n < start+len(part); n++ {
						got, end := read(t, file[:n])
						if len(got) != len(whole) || !errors.Is(end, ErrCutOff) || start > 0 && !strings.Contains(end.Error(), where) {
							t.Fatalf("cut at %d: %d packets and %v; want %d and %q", n, len(got), end, len(whole), where)
						}
					}
					start += len(part)
				}
			})
		}
	}
}

func TestBadFiles(t *testing.T) {
	f := little
	start := slices.Concat(f.section(), f.iface(1, 0))
	for want, parts := range map[string][][]byte{
		"inside its compressed":     {{0x1f, 0x8b, 8, 0}},
		"decompressing":             {[]byte("BZh0 is no block size")},
		"snoop version 1":           {[]byte("snoop\x00\x00\x00"), big.fields(uint32(1), uint32(4))},
		"cannot hold a packet of 9": {[]byte("snoop\x00\x00\x00"), big.fields([]uint32{2, 4, 9, 9, 24, 0, 0, 0})},
		"is not pcap, pcapng":       {[]byte("hello")},
		"pcap version 9":            {f.fields(uint32(0xa1b2c3d4), uint16(9), [18]byte{})},
		"pcapng version 2":          {f.block(0x0a0d0d0a, uint32(0x1a2b3c4d), uint16(2), [10]byte{})},
		"byte-order mark":           {f.block(0x0a0d0d0a, [16]byte{})},
		"4294967295 bytes is over":  {f.classic(0xa1b2c3d4, 1), f.fields(uint64(0), int32(-1), int32(-1))},
		"be 4294967292 bytes":       {start, f.fields(uint32(6), int32(-4), uint32(0))},
		"be 0 bytes":                {start, f.fields(uint32(77), uint64(0))},
		"be 13 bytes":               {start, f.fields(uint32(77), uint32(13), uint64(0))},
		"ends with 16":              {start, f.fields(uint32(77), uint32(12), uint32(16))},
		"ends with 0":               {start, f.fields(uint32(6), uint32(32), [24]byte{})},
		"of interface 1":            {start, f.enhanced(1, 0, "a")},
		"its section has 0":         {start, f.section(), f.block(3, uint32(0))},
		"5 bytes run past":          {start, f.block(3, uint32(5), uint32(0))},
		"option 2 runs past":        {f.section(), f.iface(1, 0, uint16(2), uint16(100))},
		"resolution 0x14":           {f.section(), f.iface(1, 0, f.resolution(20))},
		"resolution 0xc0":           {f.section(), f.iface(1, 0, f.resolution(0xc0))},
		"65536 interfaces":          {start, bytes.Repeat(f.iface(1, 0), maxInterfaces)},
	} {
		if _, end := read(t, slices.Concat(parts...)); !strings.Contains(end.Error(), want) {
			t.Errorf("got %v, want %q", end, want)
		}
	}
}

func TestSkippedBlocksTakeNoMemory(t *testing.T) {
	f := little
	r := NewReader(bytes.NewReader(slices.Concat(f.section(), f.iface(1, 0), f.block(10, make([]byte, 20*readAhead)), f.enhanced(0, 0, "after"))))
	var p Packet
	if err := r.Next(&p); err != nil || string(p.Data) != "after" || cap(r.buffer) != readAhead {
		t.Fatalf("got %q and %v with a buffer of %d bytes", p.Data, err, cap(r.buffer))
	}
}

func TestEncoderClampsTimes(t *testing.T) {
	for e, latest := range map[Encoder]int64{{}: 1<<32*1e9 - 1, {NextGeneration: true}: 1 << 62} {
		file, _ := e.AppendPacket(e.AppendHeader(nil), 1, 1, -5)
		file, _ = e.AppendPacket(file, 2, 2, 1<<62)
		if got, _ := read(t, file); len(got) != 2 || got[0].Time != 0 || got[1].Time != latest {
			t.Errorf("%+v: got %v", e, got)
		}
	}
}

// FuzzReader also requires that what is read survives being written.
func FuzzReader(f *testing.F) {
	for _, s := range samples(little, big) {
		f.Add(slices.Concat(s.parts...))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		packets, _ := read(t, file)
		e := Encoder{NextGeneration: len(file)%2 == 0}
		again := e.AppendHeader(nil)
		for i, p := range packets {
			p.Time, p.HasTime, p.LinkType = p.Time&(1<<61-1), true, Ethernet
			var data []byte
			again, data = e.AppendPacket(again, len(p.Data), p.WireLen, p.Time)
			copy(data, p.Data)
			packets[i] = p
		}
		if got, end := read(t, again); !reflect.DeepEqual(got, packets) || !errors.Is(end, io.EOF) {
			t.Fatalf("wrote %v, read %v and %v", packets, got, end)
		}
	})
}

// Package prm declares the data formats of ConnectX adapters, under the names
// of the Programmer's Reference Manual.
//
// A command or context is a [Layout] of big-endian bit fields, where bit 0 is
// the top bit of byte 0. Each field is declared once, by name, offset and width:
//
//	Mkc   = layout("mkc", 0x200)
//	MkcPD = Mkc.field("pd", 0x68, 24)
//
// What the packet path touches is a Go struct in place of that, announced with
// segment. tests/mlx5 compares every declaration with Linux's mlx5_ifc.h and
// rdma-core's mlx5dv.h. One that no Debian header has is made through
// Layout.only, which names the source that does.
package prm

import "encoding/binary"

// Source is where a declaration can be checked.
type Source int

// The sources.
const (
	Debian Source = iota // Linux 6.1 or 6.12, or libibverbs-dev
	DPDK                 // only drivers/common/mlx5/mlx5_prm.h
)

// Declaration describes a field, or with an empty Field a whole layout.
type Declaration struct {
	Layout, Field string
	Linux         string // the field's name in Linux, if it has another there
	Offset, Width int    // in bits; a trailing array has width 0
	Source        Source
}

var declarations []Declaration

// Declarations returns every layout and field. The caller must not change them.
func Declarations() []Declaration { return declarations }

// Layout is a structure of the manual.
type Layout struct {
	Size   int // in bytes, without any trailing array
	name   string
	linux  string
	source Source
}

// layout declares a structure of so many bits.
func layout(name string, bits int) Layout { return layoutFrom(Debian, name, bits) }

// layoutFrom declares a structure that no Debian header has, and so its fields.
func layoutFrom(source Source, name string, bits int) Layout {
	l := Layout{Size: bits / 8, name: name, source: source}
	l.declare("", 0, bits)
	return l
}

// only marks the field that is declared through its result.
func (l Layout) only(source Source) Layout {
	l.source = source
	return l
}

// inLinux gives Linux's name for the field that is declared through its result.
func (l Layout) inLinux(name string) Layout {
	l.linux = name
	return l
}

func (l Layout) declare(field string, offset, width int) {
	declarations = append(declarations, Declaration{l.name, field, l.linux, offset, width, l.source})
}

// New returns a zeroed structure.
func (l Layout) New() []byte { return make([]byte, l.Size) }

// Command returns a command's input, with extra bytes for a trailing array.
func (l Layout) Command(op Opcode, extra int) []byte {
	in := make([]byte, l.Size+extra)
	InOpcode.Set(in, uint32(op))
	return in
}

// Field is a number of up to 32 bits, which lies within one 32-bit word.
type Field struct {
	at, shift, mask uint32
}

// field declares a number. The name may be a path, as in "calc0.op_add".
func (l Layout) field(name string, offset, width int) Field {
	if width < 1 || offset%32+width > 32 {
		panic("prm: " + l.name + "." + name + " does not lie within a word")
	}
	l.declare(name, offset, width)
	return Field{uint32(offset / 32 * 4), uint32(32 - offset%32 - width), ^uint32(0) >> (32 - width)}
}

// Get reads the field of the structure that starts b.
func (f Field) Get(b []byte) uint32 { return f.Of(binary.BigEndian.Uint32(b[f.at:])) }

// Set stores as many low bits of v as the field has.
func (f Field) Set(b []byte, v uint32) {
	b = b[f.at:]
	binary.BigEndian.PutUint32(b, f.With(binary.BigEndian.Uint32(b), v))
}

// Offset returns the byte offset of the field's word, for access to a register.
func (f Field) Offset() int { return int(f.at) }

// Of returns the field, given its word.
func (f Field) Of(word uint32) uint32 { return word >> (f.shift & 31) & f.mask }

// With returns the field's word with the field replaced.
func (f Field) With(word, v uint32) uint32 {
	return word&^(f.mask<<(f.shift&31)) | v&f.mask<<(f.shift&31)
}

// Max returns the largest value that the field holds.
func (f Field) Max() uint32 { return f.mask }

// Flag is a single bit.
type Flag struct{ bit Field }

func (l Layout) flag(name string, offset int) Flag { return Flag{l.field(name, offset, 1)} }

// Get reads the flag of the structure that starts b.
func (f Flag) Get(b []byte) bool { return f.bit.Get(b) != 0 }

// Set stores the flag.
func (f Flag) Set(b []byte, on bool) {
	var v uint32
	if on {
		v = 1
	}
	f.bit.Set(b, v)
}

// Field returns the flag as a number of one bit.
func (f Flag) Field() Field { return f.bit }

// Field64 is a number of 64 bits.
type Field64 struct{ at uint32 }

func (l Layout) field64(name string, offset int) Field64 {
	l.declare(name, offset, 64)
	return Field64{uint32(offset / 8)}
}

// Get reads the field of the structure that starts b.
func (f Field64) Get(b []byte) uint64 { return binary.BigEndian.Uint64(b[f.at:]) }

// Set stores the field.
func (f Field64) Set(b []byte, v uint64) { binary.BigEndian.PutUint64(b[f.at:], v) }

// Part is a nested structure, an array or a string of bytes.
type Part struct {
	Offset, Size int // in bytes; a trailing array has size 0
}

func (l Layout) part(name string, offset, width int) Part {
	l.declare(name, offset, width)
	return Part{offset / 8, width / 8}
}

// In returns the part's bytes within b: for a trailing array, all that are left.
func (p Part) In(b []byte) []byte {
	if p.Size == 0 {
		return b[p.Offset:]
	}
	return b[p.Offset : p.Offset+p.Size]
}

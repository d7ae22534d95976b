package uverbs

import (
	"encoding/binary"
	"fmt"
	"math"
	"runtime"

	"golang.org/x/sys/unix"
)

// MaxAttr is the most bytes that one attribute carries.
const MaxAttr = math.MaxUint16

const (
	headerSize  = 24
	attrSize    = 16
	flagsOffset = 4 // of an attribute's flags
	dataOffset  = 8 // of an attribute's data
	inlineSize  = 8 // an input up to this size is the data, not behind it

	attrMandatory = 1 << 0 // refuse the call rather than ignore the attribute
)

// header is ib_uverbs_ioctl_hdr.
type header struct {
	Length, Object, Method, Attrs uint16
	_                             uint64
	Driver                        DriverID
	_                             uint32
}

// attr is ib_uverbs_attr.
type attr struct {
	ID         AttrID
	Len, Flags uint16
	Choice     uint8
	_          uint8
	Data       [8]byte
}

// Call builds one ioctl. It may be repeated, by one goroutine at a time, and then
// allocates nothing. It keeps the slices that it is given.
type Call struct {
	context *Context
	arg     []byte
	buffers []buffer
	pinner  runtime.Pinner
	err     error
}

// buffer is memory whose address goes at an offset of the argument.
type buffer struct {
	at   int
	data []byte
}

// Call starts a call of a method.
func (c *Context) Call(method Method) *Call {
	call := &Call{context: c}
	call.arg = Encode(header{Object: uint16(method >> 16), Method: uint16(method), Driver: c.driver})
	return call
}

// add appends an attribute and returns the offset of its data.
func (c *Call) add(id AttrID, size int, choice uint8) int {
	if size > MaxAttr {
		c.err = fmt.Errorf("%d bytes, where a uverbs call carries at most %d: %w", size, MaxAttr, unix.E2BIG)
	}
	c.arg = append(c.arg, Encode(attr{ID: id, Len: uint16(size), Flags: attrMandatory, Choice: choice})...)
	binary.NativeEndian.PutUint16(c.arg, uint16(len(c.arg)))
	binary.NativeEndian.PutUint16(c.arg[6:], uint16((len(c.arg)-headerSize)/attrSize))
	return len(c.arg) - attrSize + dataOffset
}

// In adds bytes for the kernel to read. None add no attribute.
func (c *Call) In(id AttrID, data []byte) *Call {
	if len(data) == 0 {
		return c
	}
	return c.Choice(id, 0, data)
}

// Choice adds an input whose meaning depends on which of several it is.
func (c *Call) Choice(id AttrID, which uint8, data []byte) *Call {
	if at := c.add(id, len(data), which); len(data) <= inlineSize {
		copy(c.arg[at:], data)
	} else {
		c.buffers = append(c.buffers, buffer{at, data})
	}
	return c
}

// Out adds room for the kernel to fill. None adds no attribute.
func (c *Call) Out(id AttrID, room []byte) *Call {
	if len(room) > 0 {
		c.buffers = append(c.buffers, buffer{c.add(id, len(room), 0), room})
	}
	return c
}

// Optional lets a kernel that does not know the last attribute ignore it.
func (c *Call) Optional() *Call {
	binary.NativeEndian.PutUint16(c.arg[len(c.arg)-attrSize+flagsOffset:], 0)
	return c
}

// Uint32 adds an input of four bytes.
func (c *Call) Uint32(id AttrID, value uint32) *Call { return c.In(id, Encode(value)) }

// Uint64 adds an input of eight bytes, which is also how constants travel.
func (c *Call) Uint64(id AttrID, value uint64) *Call { return c.In(id, Encode(value)) }

// Object names an object, or a file by its descriptor.
func (c *Call) Object(id AttrID, handle Handle) *Call {
	at := c.add(id, 0, 0)
	binary.NativeEndian.PutUint64(c.arg[at:], uint64(handle))
	return c
}

// Create is Do for a method that makes an object or a file, whose handle or
// descriptor comes back in attribute id. It cannot be repeated.
func (c *Call) Create(id AttrID) (Handle, error) {
	at := c.add(id, 0, 0)
	if err := c.Do(); err != nil {
		return 0, err
	}
	return Handle(binary.NativeEndian.Uint64(c.arg[at:])), nil
}

// Do makes the call. Its error wraps the kernel's errno.
func (c *Call) Do() error {
	if c.err != nil {
		return c.err
	}
	// The kernel gets these addresses as numbers, which a moving stack would not
	// update. Pinning keeps the buffers on the heap and in place.
	defer c.pinner.Unpin()
	for _, b := range c.buffers {
		c.pinner.Pin(&b.data[0])
		binary.NativeEndian.PutUint64(c.arg[b.at:], Address(b.data))
	}
	_, err := c.context.file.Ioctl(Ioctl, c.arg)
	return err
}

package uverbs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Request is a call as the kernel sees it, for models and tests. It and the
// slices that it returns are valid until the ioctl returns.
type Request struct {
	Method Method
	Driver DriverID
	attrs  map[AttrID][]byte
}

// ParseRequest checks an ioctl's framing, and fails with the errno that Linux would.
func ParseRequest(request uint32, arg []byte) (*Request, error) {
	if request != Ioctl {
		return nil, unix.ENOTTY
	}
	h := Decode[header](arg)
	if int(h.Length) > len(arg) || int(h.Length) != headerSize+attrSize*int(h.Attrs) {
		return nil, unix.EINVAL
	}
	r := &Request{Method: Method(h.Object)<<16 | Method(h.Method), Driver: h.Driver, attrs: map[AttrID][]byte{}}
	for rest := arg[headerSize:h.Length]; len(rest) > 0; rest = rest[attrSize:] {
		id := Decode[attr](rest).ID
		if r.Has(id) {
			return nil, unix.EINVAL
		}
		r.attrs[id] = rest[:attrSize]
	}
	return r, nil
}

// Has reports whether the call has an attribute.
func (r *Request) Has(id AttrID) bool { return r.attrs[id] != nil }

// In returns the bytes of an input, or nil if the call lacks it.
func (r *Request) In(id AttrID) []byte {
	if size := Decode[attr](r.attrs[id]).Len; r.Has(id) && size <= inlineSize {
		return r.attrs[id][dataOffset:][:size]
	}
	return r.Out(id)
}

// Out returns the caller's room for an output, or nil if the call lacks it.
func (r *Request) Out(id AttrID) []byte {
	a := Decode[attr](r.attrs[id])
	if a.Len == 0 {
		return nil
	}
	return Memory(binary.NativeEndian.Uint64(a.Data[:]), int(a.Len))
}

// Command returns what a call of MethodInvokeWrite carries.
func (r *Request) Command() Command { return Command(Decode[uint64](r.In(AttrWriteCmd))) }

// Object returns the handle or descriptor in an attribute.
func (r *Request) Object(id AttrID) Handle {
	data := Decode[attr](r.attrs[id]).Data
	return Handle(binary.NativeEndian.Uint64(data[:]))
}

// SetObject returns a new handle or descriptor in an attribute that the call has.
func (r *Request) SetObject(id AttrID, handle Handle) {
	binary.NativeEndian.PutUint64(r.attrs[id][dataOffset:], uint64(handle))
}

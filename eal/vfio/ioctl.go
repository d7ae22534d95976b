package vfio

import (
	"encoding/binary"

	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

type ioctler interface {
	Ioctl(request uint32, arg []byte) (int, error)
}

// call makes a request and returns its argument as the kernel left it.
func call[T abi.Struct](f ioctler, request uint32, in T) (T, error) {
	arg := abi.Encode(in)
	_, err := f.Ioctl(request, arg)
	out, _ := abi.Decode[T](arg)
	return out, err
}

// query is call for an answer that capabilities may follow, in which case the
// kernel asks for more room. It also returns the whole answer.
func query[T abi.Struct](f ioctler, request uint32, in T) (T, []byte, error) {
	arg := abi.Encode(in)
	_, err := f.Ioctl(request, arg)
	if more := int(binary.NativeEndian.Uint32(arg)) - len(arg); err == nil && more > 0 {
		arg = abi.Encode(in, make([]byte, more)...)
		_, err = f.Ioctl(request, arg)
	}
	out, _ := abi.Decode[T](arg)
	return out, arg, err
}

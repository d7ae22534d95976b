// Package arraycopy copies arrays to and from buffers in the ways that make the
// compiler ask whether two pointers overlap. It crashes on that question if mbuf
// has made one of them from an integer.
package arraycopy

import "github.com/gopmd/gopmd/mbuf"

func Copy(b mbuf.Buf, small *[16]byte, large *[64]byte) {
	*(*[16]byte)(b.Bytes()) = *small
	*(*[64]byte)(b.Bytes()) = *large
	*large = [64]byte(b.Bytes())
	copy(b.Bytes()[:64], large[:])
	*(*[64]byte)(b.SetLen(64)) = *large
	*(*[64]byte)(b.Private()) = *large
}

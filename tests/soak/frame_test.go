package soak

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
)

// A frame is an Ethernet header with an experimental EtherType, its number,
// noise, and a checksum of all that.
const (
	frameHeader   = "\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x88\xb5"
	shortestFrame = 60
	longestFrame  = 1514
	overlongFrame = 1900 // over every port's MTU
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	noise      = func() (bytes [2 * overlongFrame]byte) {
		_, _ = rand.NewChaCha8([32]byte{}).Read(bytes[:])
		return bytes
	}()
)

func frameSize(random *rand.Rand) int {
	switch n := random.IntN(256); {
	case n == 0:
		return overlongFrame
	case n < 64:
		return shortestFrame
	case n < 96:
		return longestFrame
	}
	return shortestFrame + random.IntN(longestFrame-shortestFrame)
}

func fillFrame(frame []byte, number uint64) {
	body := frame[:len(frame)-crc32.Size]
	copy(body, noise[number%overlongFrame:])
	binary.BigEndian.PutUint64(body[copy(body, frameHeader):], number)
	binary.BigEndian.PutUint32(frame[len(body):], crc32.Checksum(body, castagnoli))
}

func frameNumber(frame []byte) (uint64, error) {
	if len(frame) < shortestFrame || len(frame) > longestFrame {
		return 0, errors.New("its length is impossible")
	}
	body := frame[:len(frame)-crc32.Size]
	if binary.BigEndian.Uint32(frame[len(body):]) != crc32.Checksum(body, castagnoli) {
		return 0, errors.New("its checksum is wrong")
	}
	return binary.BigEndian.Uint64(body[len(frameHeader):]), nil
}

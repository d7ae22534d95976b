//go:build !amd64

package packet

func sum(data []byte) uint16 { return sumWords(data, 0) }

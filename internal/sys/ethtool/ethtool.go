// Package ethtool asks an interface's driver through SIOCETHTOOL (linux/ethtool.h).
// Each function takes any socket, but an AF_XDP one, in the interface's namespace.
package ethtool

import (
	"encoding/binary"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ChannelCounts is struct ethtool_channels.
type ChannelCounts struct {
	command                             uint32
	MaxRx, MaxTx, MaxOther, MaxCombined uint32
	Rx, Tx, Other, Combined             uint32
}

// Channels returns an interface's queues, as ethtool -l shows them.
func Channels(fd int, name string) (ChannelCounts, error) {
	c := ChannelCounts{command: unix.ETHTOOL_GCHANNELS}
	if err := ioctl(fd, name, &c); err != nil {
		return ChannelCounts{}, err
	}
	return c, nil
}

// Speed returns that of an interface's link in Mbit/s, or 0 if its driver does not tell.
func Speed(fd int, name string) int {
	c := struct { // struct ethtool_cmd
		command uint32
		_       [8]byte
		low     uint16
		_       [14]byte
		high    uint16
		_       [14]byte
	}{command: unix.ETHTOOL_GSET}
	if ioctl(fd, name, &c) != nil {
		return 0
	}
	return max(int(int32(c.high)<<16|int32(c.low)), 0) // SPEED_UNKNOWN is -1
}

// Statistics returns what ethtool -S shows, under names in snake case. It fails with
// EAGAIN or EFAULT if the driver's list changes meanwhile.
func Statistics(fd int, name string) (map[string]uint64, error) {
	const statsSet, nameLen, valueLen = 1, 32, 8 // ETH_SS_STATS, ETH_GSTRING_LEN
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, name)
	if err != nil || info.N_stats == 0 {
		return nil, err
	}
	n := int(info.N_stats)
	names, err := list(fd, name, n, nameLen, unix.ETHTOOL_GSTRINGS, statsSet)
	if err != nil {
		return nil, err
	}
	values, err := list(fd, name, n, valueLen, unix.ETHTOOL_GSTATS)
	if err != nil {
		return nil, err
	}
	statistics := make(map[string]uint64, n)
	for i := range n {
		statistics[snakeCase(unix.ByteSliceToString(names[i*nameLen:][:nameLen]))] += binary.NativeEndian.Uint64(values[i*valueLen:])
	}
	return statistics, nil
}

// list returns the n entries of a reply that has the header's words and a count before them.
func list(fd int, name string, n, entryLen int, header ...uint32) ([]byte, error) {
	// The kernel writes as many entries as it has by now, so a page without access ends the buffer.
	page, first := os.Getpagesize(), 4*len(header)+4
	size := (first + n*entryLen + page - 1) &^ (page - 1)
	buffer, err := unix.Mmap(-1, 0, size+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	defer unix.Munmap(buffer) //nolint:errcheck // it is mapped
	if err := unix.Mprotect(buffer[size:], unix.PROT_NONE); err != nil {
		return nil, err
	}
	for i, word := range header {
		binary.NativeEndian.PutUint32(buffer[4*i:], word)
	}
	if err := ioctl(fd, name, &buffer[0]); err != nil {
		return nil, err
	}
	if binary.NativeEndian.Uint32(buffer[first-4:]) != uint32(n) {
		return nil, unix.EAGAIN
	}
	return append([]byte(nil), buffer[first:][:n*entryLen]...), nil
}

// snakeCase turns names such as "rx-0.packets" and "[3]: tx_bytes" into rx_0_packets and queue_3_tx_bytes.
func snakeCase(name string) string {
	name = strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "_")
	if name < "a" {
		return "queue_" + name
	}
	return name
}

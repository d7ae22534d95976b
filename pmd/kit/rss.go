package kit

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// UsualRSSTable is the number of entries in most NICs' RSS tables.
const UsualRSSTable = 128

// DefaultRSS hashes every field with the usual key, evenly over the queues.
func DefaultRSS(queues int) ethdev.RSS {
	return EvenRSS(queues, max(UsualRSSTable, queues), packet.HashAll)
}

// EvenRSS is DefaultRSS for a device with its own table size and fields.
func EvenRSS(queues, entries int, fields packet.HashFields) ethdev.RSS {
	table := make([]uint16, entries)
	for i := range table {
		table[i] = uint16(i % queues)
	}
	return ethdev.RSS{Key: packet.DefaultRSSKey(), Fields: fields, Table: table}
}

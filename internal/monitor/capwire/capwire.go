// Package capwire is the protocol of the capture socket, and its client.
//
// The client sends a Request and gets a Reply, each a line of JSON. Records
// follow, up to one of kind End. The client asks for that by closing its half of
// the stream. Making pcapng of the records is left to it, since that allocates.
package capwire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/gopmd/gopmd/internal/monitor/cbpf"
)

const (
	// Version changes when an older peer would misread the stream.
	Version = 2
	// MaxSnapLen is libpcap's limit, which no frame reaches.
	MaxSnapLen = 262144
	// MaxRequest is the length of a Request with the longest filter, and more.
	MaxRequest = 256 << 10
	// ProgramSource is the name of the source that has the program's own drops.
	ProgramSource = "program"
	maxReason     = 255
)

// Request starts a capture, unless List is set.
type Request struct {
	Version   int                `json:"version"`
	List      bool               `json:"list"`  // asks only for the program's ports
	Ports     []string           `json:"ports"` // as for Select
	Rx        bool               `json:"rx"`
	Tx        bool               `json:"tx"`
	Drops     bool               `json:"drops"`
	OnlyDrops bool               `json:"only_drops"`
	Filter    []cbpf.Instruction `json:"filter"` // nil for every packet
	SnapLen   int                `json:"snaplen"`
	Count     uint64             `json:"count"` // 0 for no limit
}

// Reply has the ports that were asked for, or says why nothing is captured. They are
// the sources of the records. With drops, the program is one more, after them.
type Reply struct {
	Ports []Port `json:"ports"`
	Error string `json:"error,omitempty"`
}

// ReadLine reads a Request or a Reply, which must fit the reader's buffer.
func ReadLine[T Request | Reply](r *bufio.Reader) (message T, err error) {
	line, err := r.ReadSlice('\n')
	if err == nil {
		err = json.Unmarshal(line, &message)
	}
	return message, err
}

// Kind is what a Record reports.
type Kind uint16

// The kinds of record.
const (
	Received Kind = iota + 1
	Sent
	Discarded // by the program itself, so in neither direction
	Closed    // the source gives no more packets, though others do
	Missed    // has the source's losses that no packet reported
	End
)

// Record is a packet, or news of the capture.
type Record struct {
	Kind     Kind
	Source   uint16
	Queue    uint16
	WireLen  uint32
	UnixNano int64
	Lost     uint64 // on its queue, since the packet before it
	Data     []byte
	Dropped  string // the reason, if the packet was dropped; its first 255 bytes arrive
}

const headerLen = 31

// Append adds the record's encoding to dst.
func (r *Record) Append(dst []byte) []byte {
	le, reason := binary.LittleEndian, r.Dropped[:min(len(r.Dropped), maxReason)]
	dst = le.AppendUint16(dst, uint16(r.Kind))
	dst = le.AppendUint16(dst, r.Queue)
	dst = le.AppendUint32(dst, r.WireLen)
	dst = le.AppendUint64(dst, uint64(r.UnixNano))
	dst = le.AppendUint64(dst, r.Lost)
	dst = le.AppendUint32(dst, uint32(len(r.Data)))
	dst = le.AppendUint16(dst, r.Source)
	dst = append(append(dst, byte(len(reason))), reason...)
	return append(dst, r.Data...)
}

// readRecord returns a record whose Data is in the reader's buffer.
func readRecord(r *bufio.Reader) (Record, error) {
	le := binary.LittleEndian
	b, err := r.Peek(headerLen)
	if err != nil {
		return Record{}, err
	}
	record := Record{Kind: Kind(le.Uint16(b)), Queue: le.Uint16(b[2:]), WireLen: le.Uint32(b[4:]),
		UnixNano: int64(le.Uint64(b[8:])), Lost: le.Uint64(b[16:]), Source: le.Uint16(b[28:])}
	size, dataAt := le.Uint32(b[24:]), headerLen+int(b[30])
	if record.Kind < Received || record.Kind > End || size > min(MaxSnapLen, record.WireLen) {
		return Record{}, fmt.Errorf("malformed record of kind %d with %d of %d bytes", record.Kind, size, record.WireLen)
	}
	if b, err = r.Peek(dataAt + int(size)); err != nil {
		return Record{}, err
	}
	record.Dropped, record.Data = string(b[headerLen:dataAt]), b[dataAt:]
	_, err = r.Discard(len(b))
	return record, err
}

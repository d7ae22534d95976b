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
)

const (
	// Version changes when an older peer would misread the stream.
	Version = 1
	// MaxSnapLen is libpcap's limit, which no frame reaches.
	MaxSnapLen = 262144
)

// Request starts a capture.
type Request struct {
	Version int    `json:"version"`
	Port    string `json:"port"` // a name, a number, or empty for the only one
	Rx      bool   `json:"rx"`
	Tx      bool   `json:"tx"`
	SnapLen int    `json:"snaplen"`
	Count   uint64 `json:"count"` // 0 for no limit
}

// Reply names the port that is now being captured, or says why none is.
type Reply struct {
	Port  string `json:"port,omitempty"`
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
	End // has only a time and the losses that no packet reported
)

// Record is a packet, or the end of the capture.
type Record struct {
	Kind     Kind
	Queue    uint16
	WireLen  uint32
	UnixNano int64
	Lost     uint64 // on its queue, since the packet before it
	Data     []byte
}

const headerLen = 28

// Append adds the record's encoding to dst.
func (r *Record) Append(dst []byte) []byte {
	le := binary.LittleEndian
	dst = le.AppendUint16(dst, uint16(r.Kind))
	dst = le.AppendUint16(dst, r.Queue)
	dst = le.AppendUint32(dst, r.WireLen)
	dst = le.AppendUint64(dst, uint64(r.UnixNano))
	dst = le.AppendUint64(dst, r.Lost)
	dst = le.AppendUint32(dst, uint32(len(r.Data)))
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
		UnixNano: int64(le.Uint64(b[8:])), Lost: le.Uint64(b[16:])}
	size := le.Uint32(b[24:])
	if record.Kind < Received || record.Kind > End || size > min(MaxSnapLen, record.WireLen) {
		return Record{}, fmt.Errorf("malformed record of kind %d with %d of %d bytes", record.Kind, size, record.WireLen)
	}
	if b, err = r.Peek(headerLen + int(size)); err != nil {
		return Record{}, err
	}
	record.Data = b[headerLen:]
	_, err = r.Discard(len(b))
	return record, err
}

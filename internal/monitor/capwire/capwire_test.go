package capwire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// FuzzStream requires that a line means the same when it is written again, and
// that the records after it are exactly the bytes that were consumed.
func FuzzStream(f *testing.F) {
	stream := []byte(`{"version":2,"ports":["net_null0"],"filter":[{"Op":6,"K":1}],"rx":true,"snaplen":64,"count":2,"error":"none"}` + "\n")
	for _, r := range []Record{{Kind: Received, WireLen: 60, Data: []byte("cut")}, {Kind: Sent, Source: 2, Queue: 1, Dropped: "tx_full", UnixNano: -1}, {Kind: End, Lost: 9}} {
		stream = r.Append(stream)
		f.Add(stream)
	}
	in := bufio.NewReaderSize(nil, 2*MaxSnapLen)
	f.Fuzz(func(t *testing.T, data []byte) {
		checkLine[Request](t, in, data)
		checkLine[Reply](t, in, data)
		_, rest, _ := bytes.Cut(data, []byte("\n"))
		for in.Reset(bytes.NewReader(rest)); ; {
			r, err := readRecord(in)
			if err != nil {
				testenv.WantPlainError(t, err)
				return
			}
			var same bool
			if rest, same = bytes.CutPrefix(rest, r.Append(nil)); !same || r.Kind < Received || r.Kind > End || uint32(len(r.Data)) > r.WireLen {
				t.Fatalf("read %+v before %.80x", r, rest)
			}
		}
	})
}

func checkLine[T Request | Reply](t *testing.T, in *bufio.Reader, data []byte) {
	in.Reset(bytes.NewReader(data))
	message, err := ReadLine[T](in)
	if err != nil {
		return
	}
	var line bytes.Buffer
	testenv.Must(t, json.NewEncoder(&line).Encode(message))
	if again, err := ReadLine[T](bufio.NewReaderSize(&line, line.Len())); err != nil || !reflect.DeepEqual(again, message) {
		t.Fatalf("%+v reads back as %+v, %v", message, again, err)
	}
}

package pcap

import (
	"bytes"
	"io"
	"testing"

	"github.com/gopmd/gopmd/internal/monitor/capio"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

// endless repeats a record, as a small compressed file can.
type endless []byte

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestLoopHasALimit(t *testing.T) {
	e := capfile.Encoder{}
	record, _ := e.AppendPacket(nil, 1000, 1000, 0)
	in := &input{file: &capio.File{}, reader: capfile.NewReader(io.MultiReader(bytes.NewReader(e.AppendHeader(nil)), io.LimitReader(endless(record), 1<<21)))}
	in.advance()
	testenv.WantError(t, in.record(1<<16), "over its limit", "editcap -c")
}

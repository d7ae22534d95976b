package capwire

import (
	"bufio"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/gopmd/gopmd/internal/monitor/cbpf"
	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// A program of version 1 reads 4 KiB of a request, which a filter of ten hosts exceeds.
func TestAnotherVersionIsNamedWhateverTheFilter(t *testing.T) {
	testenv.RuntimeDirectory(t)
	listener, err := rundir.Listen("old", rundir.CaptureNetwork, rundir.CaptureName)
	testenv.Must(t, err)
	defer listener.Close()
	go func() {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return // Dial fails too
		}
		defer conn.Close()
		request, err := ReadLine[Request](bufio.NewReader(conn))
		if err == nil {
			err = fmt.Errorf("version 1, not %d", request.Version)
		}
		_ = json.NewEncoder(conn).Encode(Reply{Error: err.Error()})
	}()
	_, err = Dial(t.Context(), "old", 0, Request{Filter: make([]cbpf.Instruction, 200)})
	testenv.WantText(t, fmt.Sprint(err), fmt.Sprint("version 1, not ", Version))
}

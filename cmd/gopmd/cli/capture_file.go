package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/monitor/capio"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
)

// openCapture opens the output, and changes nothing in it. It waits for the
// reader of a named pipe, and returns nil and no error if ctx ends first.
func openCapture(ctx context.Context, path string, stderr io.Writer) (*capio.File, error) {
	if info, err := capio.Stat(path, true); err == nil && info.Mode().Type() == os.ModeNamedPipe && !capio.IsStdout(path) {
		fmt.Fprintf(stderr, "waiting for a reader of %q\n", path)
	}
	out, err := capio.OpenOutput(path)
	for errors.Is(err, capio.ErrNoReader) {
		select {
		case <-ctx.Done():
			return nil, nil
		case <-time.After(20 * time.Millisecond):
			out, err = capio.OpenOutput(path)
		}
	}
	if errors.Is(err, capio.ErrTerminal) {
		return nil, eal.UsageError(errors.New(`pcapng is not for a terminal: give -w FILE, or add "| tshark -i -"`))
	}
	if err != nil {
		return nil, fmt.Errorf("-w %q: %w", path, err)
	}
	head, err := out.Head(len(capio.PcapngMagic))
	if err == nil && len(head) > 0 && string(head) != capio.PcapngMagic {
		err = errors.New("pcapng can be appended only to pcapng: write a new file, and join the two with mergecap")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("-w %q: %w", path, err), out.Close())
	}
	return out, nil
}

// onHangUp calls f if the reader of a pipe leaves, which on a quiet port no write would show.
func onHangUp(pipe *capio.File, f func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for ctx.Err() == nil {
			if pipe.Poll(0, 1000) != 0 {
				f()
				return
			}
		}
	}()
	return cancel
}

// pcapngWriter writes whole blocks, and counts a packet once the file has it.
type pcapngWriter struct {
	path              string
	out               *capio.File
	captured, dropped uint64

	encoder *pcapgo.NgWriter
	waiting bytes.Buffer
	ends    []int // of the packets in waiting
}

// copy writes a capture until it ends. If the program fails, the file is still completed.
func (w *pcapngWriter) copy(client *capwire.Client, snapLen int, start time.Time) (err error) {
	const batchSize = 64 << 10
	w.encoder, err = pcapgo.NewNgWriterInterface(&w.waiting,
		pcapgo.NgInterface{Name: client.Port, LinkType: layers.LinkTypeEthernet, SnapLength: uint32(snapLen)},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "gopmd capture", OS: runtime.GOOS, Hardware: runtime.GOARCH}})
	if err != nil {
		return err
	}
	for err = w.flush(); err == nil; {
		record, ended := client.Next()
		if w.dropped += record.Lost; ended != nil || record.Kind == capwire.End {
			return cmp.Or(w.finish(start), ended)
		}
		if err = w.add(record); err == nil && (client.Idle() || w.waiting.Len() >= batchSize) {
			err = w.flush()
		}
	}
	return err
}

func (w *pcapngWriter) add(record capwire.Record) error {
	queue := uint32(record.Queue)
	options := pcapgo.NgPacketOptions{Flags: &pcapgo.NgEpbFlags{Direction: pcapgo.NgEpbFlagDirectionInbound}, Queue: &queue}
	if record.Kind == capwire.Sent {
		options.Flags.Direction = pcapgo.NgEpbFlagDirectionOutbound
	}
	if record.Lost > 0 {
		options.DropCount = &record.Lost
	}
	info := gopacket.CaptureInfo{Timestamp: time.Unix(0, record.UnixNano), CaptureLength: len(record.Data), Length: int(record.WireLen)}
	err := cmp.Or(w.encoder.WritePacketWithOptions(info, record.Data, options), w.encoder.Flush())
	w.ends = append(w.ends, w.waiting.Len())
	return err
}

func (w *pcapngWriter) finish(start time.Time) error {
	if err := w.flush(); err != nil {
		return err
	}
	end := time.Now()
	stats := pcapgo.NgInterfaceStatistics{LastUpdate: end, StartTime: start, EndTime: end, PacketsReceived: w.captured + w.dropped, PacketsDropped: w.dropped}
	return cmp.Or(w.encoder.WriteInterfaceStats(0, stats), w.flush())
}

// flush writes what waits. If that fails, the packets that are not whole in the
// file count as dropped.
func (w *pcapngWriter) flush() error {
	err := w.encoder.Flush()
	data, done := w.waiting.Bytes(), 0
	for err == nil && done < len(data) {
		var n int
		if n, err = w.out.Write(data[done:]); err == nil && done+n < len(data) {
			w.out.Poll(unix.POLLOUT, -1)
		}
		done += n
	}
	whole, excess := capio.Whole(w.ends, done)
	w.captured, w.dropped = w.captured+uint64(whole), w.dropped+uint64(len(w.ends)-whole)
	w.waiting.Reset()
	if w.ends = w.ends[:0]; err != nil {
		return fmt.Errorf("-w %q: %w", w.path, errors.Join(err, w.out.Unwrite(excess)))
	}
	return nil
}

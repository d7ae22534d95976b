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
	path   string
	out    *capio.File
	filter string
	news   io.Writer
	counts []captureCounts // by interface

	encoder    *pcapgo.NgWriter
	waiting    bytes.Buffer
	ends       []int    // of the packets in waiting,
	interfaces []uint16 // and whose they are
}

type captureCounts struct{ captured, dropped uint64 }

func (w *pcapngWriter) total() (all captureCounts) {
	for _, c := range w.counts {
		all = captureCounts{all.captured + c.captured, all.dropped + c.dropped}
	}
	return all
}

// copy writes a capture until it ends. If the program fails, the file is still completed.
func (w *pcapngWriter) copy(client *capwire.Client, snapLen int, start time.Time) error {
	const batchSize = 64 << 10
	err := w.begin(client.Sources, snapLen)
	for err == nil {
		record, ended := client.Next()
		if ended != nil || record.Kind == capwire.End {
			return cmp.Or(w.finish(start), ended)
		}
		switch w.counts[record.Source].dropped += record.Lost; record.Kind {
		case capwire.Missed:
		case capwire.Closed:
			fmt.Fprintf(w.news, "%q is no longer captured: it has closed, or changed its number of queues\n", client.Sources[record.Source])
		default:
			err = w.add(record)
		}
		if err == nil && (client.Idle() || w.waiting.Len() >= batchSize) {
			err = w.flush()
		}
	}
	return err
}

// begin writes the section's header, and an interface for each source.
func (w *pcapngWriter) begin(sources []string, snapLen int) (err error) {
	const longestOption = 60000 // its length has 16 bits
	if len(sources) == 0 {
		return errors.New("the program names no port")
	}
	w.counts = make([]captureCounts, len(sources))
	for i, name := range sources {
		block := pcapgo.NgInterface{Name: name, LinkType: layers.LinkTypeEthernet, SnapLength: uint32(snapLen), Filter: w.filter[:min(len(w.filter), longestOption)]}
		if i == 0 {
			w.encoder, err = pcapgo.NewNgWriterInterface(&w.waiting, block,
				pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "gopmd capture", OS: runtime.GOOS, Hardware: runtime.GOARCH}})
		} else {
			_, err = w.encoder.AddInterface(block)
		}
		if err != nil {
			return err
		}
	}
	return w.flush()
}

func (w *pcapngWriter) add(record capwire.Record) error {
	var options pcapgo.NgPacketOptions
	switch queue := uint32(record.Queue); record.Kind {
	case capwire.Received:
		options.Flags, options.Queue = &pcapgo.NgEpbFlags{Direction: pcapgo.NgEpbFlagDirectionInbound}, &queue
	case capwire.Sent:
		options.Flags, options.Queue = &pcapgo.NgEpbFlags{Direction: pcapgo.NgEpbFlagDirectionOutbound}, &queue
	}
	if record.Lost > 0 {
		options.DropCount = &record.Lost
	}
	if record.Dropped != "" {
		options.Comments = []string{"dropped: " + eal.Printable(record.Dropped)}
	}
	info := gopacket.CaptureInfo{Timestamp: time.Unix(0, record.UnixNano), CaptureLength: len(record.Data), Length: int(record.WireLen), InterfaceIndex: int(record.Source)}
	err := cmp.Or(w.encoder.WritePacketWithOptions(info, record.Data, options), w.encoder.Flush())
	w.ends, w.interfaces = append(w.ends, w.waiting.Len()), append(w.interfaces, record.Source)
	return err
}

func (w *pcapngWriter) finish(start time.Time) error {
	err, end := w.flush(), time.Now()
	for i, c := range w.counts {
		if err == nil {
			stats := pcapgo.NgInterfaceStatistics{LastUpdate: end, StartTime: start, EndTime: end, PacketsReceived: c.captured + c.dropped, PacketsDropped: c.dropped}
			err = cmp.Or(w.encoder.WriteInterfaceStats(i, stats), w.flush())
		}
	}
	return err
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
	for i, source := range w.interfaces {
		if i < whole {
			w.counts[source].captured++
		} else {
			w.counts[source].dropped++
		}
	}
	w.waiting.Reset()
	if w.ends, w.interfaces = w.ends[:0], w.interfaces[:0]; err != nil {
		return fmt.Errorf("-w %q: %w", w.path, errors.Join(err, w.out.Unwrite(excess)))
	}
	return nil
}

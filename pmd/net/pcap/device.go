package pcap

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/soft"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

// maxMTU makes ethdev's frame limit that of the file formats.
const maxMTU = capfile.MaxPacket - packet.EthernetLen - 2*packet.VLANLen

type device struct {
	soft.Settings
	inputs  []*input
	outputs []*output
}

func (d *device) open(o Options, s ethdev.Setup) error {
	d.Settings = soft.NewSettings(ethdev.Info{MaxMTU: maxMTU, Runts: true, Recorded: len(o.Inputs) > 0})
	for _, path := range o.Inputs {
		in := &input{file: file{path: path, fd: -1}, port: s.Port, loop: o.Loop}
		d.inputs = append(d.inputs, in)
		if err := in.open(); err != nil {
			return in.named(err)
		}
	}
	for i, path := range o.Outputs {
		out := &output{file: file{path: path, fd: -1}}
		d.outputs = append(d.outputs, out)
		err := checkDistinct(path, slices.Concat(o.Inputs, o.Outputs[:i]))
		if err == nil {
			err = out.open()
		}
		if err != nil {
			return out.named(err)
		}
	}
	return nil
}

// checkDistinct lets only devices, such as /dev/null, be named twice.
func checkDistinct(path string, others []string) error {
	this, err := os.Stat(path)
	if err != nil || this.Mode()&os.ModeCharDevice != 0 {
		return nil // opening it reports any error
	}
	for _, name := range others {
		if other, err := os.Stat(name); err == nil && os.SameFile(this, other) {
			return fmt.Errorf("it is the same file as %q, which this port also uses: write to another", name)
		}
	}
	return nil
}

func (d *device) Link() ethdev.Link {
	for _, out := range d.outputs {
		if reason := out.downReason(); reason != "" {
			return ethdev.Link{Reason: reason}
		}
	}
	return ethdev.Link{Up: true}
}

func (d *device) Receiver(queue int) ethdev.Receiver {
	if queue >= len(d.inputs) {
		return absent{}
	}
	return d.inputs[queue]
}

func (d *device) Sender(queue int) ethdev.Sender {
	if len(d.outputs) == 0 {
		return absent{}
	}
	return d.outputs[queue%len(d.outputs)]
}

func (d *device) Stop() (err error) {
	for _, in := range d.inputs {
		in.stop()
	}
	for _, out := range d.outputs {
		err = errors.Join(err, out.stop())
	}
	return err
}

func (d *device) Close() error {
	for _, in := range d.inputs {
		_ = in.close() // nothing was written
		in.reader, in.packet = nil, capfile.Packet{}
	}
	return nil
}

// absent is a queue that has no file.
type absent struct{}

func (absent) Receive(q *ethdev.Queue, _ []mbuf.Buf) (n, bytes int) {
	q.End(io.EOF)
	return 0, 0
}

func (absent) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	q.Cache().Free(bufs...)
	return len(bufs)
}

package pcap

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capio"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

// maxMTU makes ethdev's frame limit that of the file formats.
const maxMTU = capfile.MaxPacket - packet.EthernetLen - 2*packet.VLANLen

type device struct {
	kit.Settings
	inputs  []*input
	outputs []*output
	senders []*sender
	options Options
}

func (d *device) open(o Options, s ethdev.Setup) error {
	d.Settings = kit.NewSettings(ethdev.Info{MaxMTU: maxMTU, Runts: true, Timestamps: true, Recorded: len(o.Inputs) > 0})
	d.options = o
	for i, path := range o.Inputs {
		in := &input{path: path, port: s.Port, stamps: s.Timestamps, log: s.Log, changed: s.Changed}
		d.inputs = append(d.inputs, in)
		if path == "-" && slices.Contains(o.Inputs[:i], path) {
			return in.named(errors.New("only one queue can read standard input: name a file"))
		}
		if err := in.open(o.Loop); err != nil {
			return in.named(err)
		}
	}
	for i, path := range o.Outputs {
		out := &output{path: path, changed: s.Changed}
		d.outputs = append(d.outputs, out)
		err := cmp.Or(checkDistinct(path, o.Inputs, false), checkDistinct(path, o.Outputs[:i], true))
		if err == nil {
			err = out.open(cmp.Or(o.SnapLen, capfile.MaxPacket))
		}
		if err != nil {
			return out.named(err)
		}
	}
	return d.Restart(s)
}

// Restart leaves the files open, so that none is read twice or written over.
func (d *device) Restart(s ethdev.Setup) error {
	if err := d.options.check(s); err != nil {
		return err
	}
	d.senders = nil
	for queue := 0; queue < s.TxQueues && len(d.outputs) > 0; queue++ {
		d.senders = append(d.senders, &sender{output: d.outputs[queue%len(d.outputs)]})
	}
	for i, out := range d.outputs {
		if out.debtor != nil { // no queue is running
			out.debtor = d.senders[i]
		}
	}
	return nil
}

// checkDistinct lets only devices, such as /dev/null, be named twice. A socket
// may be both an input and an output.
func checkDistinct(output string, others []string, areOutputs bool) error {
	this, err := capio.Stat(output, true)
	if err != nil || this.Mode()&os.ModeCharDevice != 0 || this.Mode()&os.ModeSocket != 0 && !areOutputs {
		return nil // opening it reports any error
	}
	for _, name := range others {
		if other, err := capio.Stat(name, areOutputs); err == nil && os.SameFile(this, other) {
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
	if d.options.DownAtEnd && !slices.ContainsFunc(d.inputs, func(in *input) bool { return !in.ended.Load() }) {
		return ethdev.Link{Reason: "the input has ended"}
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
	return d.senders[queue]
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
		in.close()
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

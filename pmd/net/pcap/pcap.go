// Package pcap is the net_pcap driver: a port that receives from capture files
// and sends to them. The keys are rx_pcap and tx_pcap, each repeated once per
// queue, and infinite_rx, eof and snaplen, as in [Options]. docs/pcap.md has the
// formats and link types.
//
// Packets keep their times and wire lengths, and come as fast as they are asked
// for. While the pool is empty the input waits. At the end, [ethdev.RxQueue.Err]
// returns io.EOF. If the file is cut off or corrupt, or has a packet that can
// never fit the pool, it delivers the packets before that one and then says
// which it was.
//
// Each burst is written before Send returns. A full pipe makes Send take less.
// If only part of a packet fits the pipe, the rest is written by the next Send, even
// an empty one, or when the queue is released. Only then does it count as sent.
// After a failed write the link is down, packets are counted as dropped, and
// [ethdev.TxQueue.Err] and [ethdev.Port.Close] return the error.
package pcap

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

const driverName = "net_pcap"

// Options describes a pcap port. It needs at least one file. A queue count that
// the [ethdev.Config] leaves at zero becomes the number of files.
type Options struct {
	Name string // of the port; made up if empty
	// Inputs has a file for each receive queue. Further queues end at once.
	// "-" is standard input.
	Inputs []string
	// Outputs has a file for each transmit queue. Further queues share them in
	// turn. With none, packets count as sent and vanish, as in DPDK.
	// "-" is standard output.
	Outputs []string
	// Loop replays each input for ever, from memory. They must be regular
	// files that hold at most 1 GiB of packets.
	Loop bool
	// DownAtEnd takes the link down once every input has ended.
	DownAtEnd bool
	// SnapLen is how many bytes of each packet the outputs keep; 0 means all.
	SnapLen int
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		o := Options{Name: args.Name(), Inputs: args.Strings("rx_pcap"), Outputs: args.Strings("tx_pcap")}
		flag(args, "infinite_rx", &o.Loop)
		flag(args, "eof", &o.DownAtEnd)
		args.Int("snaplen", &o.SnapLen, 0, capfile.MaxPacket)
		unknown := args.Err() // before the keys below join the list of known ones
		for _, key := range []string{"iface", "rx_iface", "rx_iface_in", "tx_iface", "phy_mac"} {
			if len(args.Strings(key)) > 0 {
				return nil, fmt.Errorf("%s: %s: this driver takes only files; for an interface use net_af_packet, as in net_af_packet0,iface=NAME", o.Name, key)
			}
		}
		if unknown != nil {
			return nil, unknown
		}
		return Open(rt, o, config)
	}})
}

// flag also takes any number, as DPDK 22.11 does: those above zero mean yes.
func flag(args *eal.DeviceArgs, key string, dst *bool) {
	if values := args.Strings(key); len(values) == 1 {
		if n, err := strconv.Atoi(values[0]); err == nil {
			*dst = n > 0
			return
		}
	}
	args.Bool(key, dst)
}

// Open opens a pcap port.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	if config.Queues == 0 && config.RxQueues == 0 {
		config.RxQueues = len(o.Inputs)
	}
	if config.Queues == 0 && config.TxQueues == 0 {
		config.TxQueues = len(o.Outputs)
	}
	d := &device{}
	port, err := ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		if err := o.check(s); err != nil {
			return nil, err
		}
		if err := d.open(o, s); err != nil {
			return nil, errors.Join(err, d.Stop(), d.Close())
		}
		return d, nil
	})
	if err == nil {
		for _, out := range d.outputs {
			out.keep()
		}
	}
	return port, err
}

func (o Options) check(s ethdev.Setup) error {
	switch {
	case len(o.Inputs)+len(o.Outputs) == 0:
		return errors.New("no file is named: add rx_pcap=FILE, tx_pcap=FILE or both")
	case o.Loop && len(o.Inputs) == 0:
		return errors.New("infinite_rx has nothing to replay: add rx_pcap=FILE")
	case slices.Contains(o.Inputs, "") || slices.Contains(o.Outputs, ""):
		return errors.New("give a file name after rx_pcap= and tx_pcap=")
	case o.DownAtEnd && (o.Loop || len(o.Inputs) == 0):
		return errors.New("eof needs an input that ends: give rx_pcap=FILE without infinite_rx")
	case o.SnapLen < 0 || o.SnapLen > capfile.MaxPacket:
		return fmt.Errorf("the snap length is %d: give up to %d, or 0 for all", o.SnapLen, capfile.MaxPacket)
	case len(o.Inputs) > s.RxQueues || len(o.Outputs) > s.TxQueues:
		return fmt.Errorf("%d rx_pcap and %d tx_pcap files for %d receive and %d transmit queues: ask for a queue for each file", len(o.Inputs), len(o.Outputs), s.RxQueues, s.TxQueues)
	}
	return nil
}

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/packet"
)

// A rally is the treadmill for QEMU's own devices. Two of them share a hub, and the
// program returns to each what it receives there, so that the same frames go back and
// forth for ever. QEMU delivers a frame, and adds it to a capture file, before the
// doorbell's store returns. So every burst is full, and the file's size is a count.
type rally struct {
	capture, socket string
	server          net.Conn // a third port of the hub, which puts the frames in play
	frames          int      // each reaches both devices, so twice as many are in play
}

const (
	captureHeader, recordHeader = 24, 16
	recordLen                   = recordHeader + countedFrame
	serialAt                    = packet.EthernetLen + packet.IPv4Len // the source port
)

var rallyAddresses = []string{"0000:00:04.0", "0000:00:06.0"}

// bindRally is the setUp of a nic with QEMU's devices, whose guest needs the module uio_pci_generic.
const bindRally = "gopmd devices bind --driver uio_pci_generic 00:04.0 00:06.0"

func newRally(t testing.TB, config *guest.Config, device string, burst int) *rally {
	dir := t.TempDir()
	r := &rally{capture: filepath.Join(dir, "capture"), socket: filepath.Join(dir, "hub"), frames: min(4*burst, treadmillFrames/2)}
	for i := range rallyAddresses {
		config.Args = append(config.Args, "-netdev", fmt.Sprintf("hubport,id=port%d,hubid=0", i),
			"-device", fmt.Sprintf("%s,netdev=port%d,addr=%d,romfile=", device, i, 4+2*i))
	}
	config.Args = append(config.Args, "-object", "filter-dump,id=capture,netdev=port0,file="+r.capture,
		"-netdev", "stream,id=server,server=on,addr.type=unix,addr.path="+r.socket, "-netdev", "hubport,id=third,hubid=0,netdev=server")
	return r
}

// rallyFrame returns a numbered frame. The programs make their ports promiscuous.
func rallyFrame(serial uint16) []byte {
	return countedDatagram(packet.MAC{2, 0, 0, 0, 0, 1}, serial, countedFrame)
}

// serve puts in play the frames with serials from first to last.
func (r *rally) serve(first, last int) error {
	var stream []byte
	for serial := first; serial <= last; serial++ {
		stream = append(binary.BigEndian.AppendUint32(stream, countedFrame), rallyFrame(uint16(serial))...)
	}
	_, err := r.server.Write(stream)
	return err
}

// count returns how many frames have crossed the hub.
func (r *rally) count() int64 {
	info, err := os.Stat(r.capture)
	if err != nil {
		return 0
	}
	return (info.Size() - captureHeader) / recordLen
}

// await reports whether so many more frames cross the hub in time.
func (r *rally) await(frames int64, timeout time.Duration) bool {
	for start, goal := time.Now(), r.count()+frames; r.count() < goal; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > timeout {
			return false
		}
	}
	return true
}

// check requires that the latest frames be those that were served, each of them, either way round.
func (r *rally) check() error {
	file, err := os.Open(r.capture)
	if err != nil {
		return err
	}
	defer file.Close()
	records, serials, swapped := make([]byte, 16*treadmillFrames*recordLen), map[uint16]bool{}, 0
	if _, err := file.ReadAt(records, captureHeader+r.count()*recordLen-int64(len(records))); err != nil {
		return err
	}
	for ; len(records) > 0; records = records[recordLen:] {
		frame := records[recordHeader:recordLen]
		serial := binary.BigEndian.Uint16(frame[serialAt:])
		if !bytes.Equal(frame, rallyFrame(serial)) {
			swapped++
			if packet.Ethernet(frame).SwapAddresses(); !bytes.Equal(frame, rallyFrame(serial)) {
				return fmt.Errorf("a frame was changed: %x", frame)
			}
		}
		serials[serial] = true
	}
	if delete(serials, 0); len(serials) != r.frames || swapped == 0 {
		return fmt.Errorf("%d of %d frames are in play, and %d had their addresses swapped", len(serials), r.frames, swapped)
	}
	return nil
}

// begin waits until a single frame goes back and forth, and then serves the others.
func (r *rally) begin(machine *monitor) (err error) {
	machine.instructions(func() {}) // stopping drops the frames that the last program left waiting
	machine.execute("set_link", `"name":"third"`, `"up":true`)
	if r.server, err = net.Dial("unix", r.socket); err != nil {
		return err
	}
	defer r.server.Close()
	go io.Copy(io.Discard, r.server) //nolint:errcheck // it ends when the connection is closed
	for probes := 0; err == nil && !r.await(treadmillFrames, 4*time.Second); probes++ {
		if err = r.serve(0, 0); probes == treadmillFrames/4 {
			return errors.New("no frame came back")
		}
	}
	if err == nil {
		err = r.serve(1, r.frames)
	}
	for tries := 0; err == nil && r.check() != nil && tries < 100; tries++ {
		r.await(countedPackets/16, time.Second)
	}
	machine.execute("set_link", `"name":"third"`, `"up":false`)
	return err
}

func (r *rally) measure(machine *monitor) (rounds []float64, err error) {
	if err := r.begin(machine); err != nil {
		return nil, err
	}
	var frames int64
	sample := func() { frames, err = r.count(), r.check() }
	before := machine.instructions(sample)
	for err == nil && len(rounds) < countedRounds {
		if !r.await(countedPackets, 4*time.Minute) {
			return nil, errors.New("frames stopped coming back")
		}
		earlier := frames
		after := machine.instructions(sample)
		rounds, before = append(rounds, float64(after-before)/float64(frames-earlier)), after
	}
	return rounds, err
}

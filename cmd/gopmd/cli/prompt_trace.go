package cli

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// The bits of "set verbose".
const (
	traceReceived = 1 << iota
	traceSent
)

// trace prints a port's packets. It reads copies, as a capture does, so that no
// worker waits for the screen and the loop pays nothing while there is no trace.
type trace struct {
	mirror *ethdev.Mirror
	port   int
	printf func(string, ...any)

	mu   sync.Mutex // of print
	lost uint64     // as last reported
}

func (p *prompt) setVerbose(args []string) error {
	level, err := parseArgument(args[0], 0, 255)
	if err != nil {
		return err
	}
	before := p.verbose
	if err := p.traceAll(level); err != nil {
		_ = p.traceAll(0) // which asks nothing of a port
		return err
	}
	p.printf("Change verbose level from %d to %d\n", before, level)
	return nil
}

func (p *prompt) traceAll(level int) error {
	p.verbose = level
	for _, port := range p.ports {
		port.endTrace()
		if err := p.beginTrace(port); err != nil {
			return err
		}
	}
	return nil
}

func (p *prompt) beginTrace(port *promptPort) error {
	level := min(p.verbose, traceReceived|traceSent)
	if level == 0 || port.Stopped() {
		return nil
	}
	mirror, err := port.Mirror(ethdev.MirrorConfig{Rx: level&traceReceived != 0, Tx: level&traceSent != 0, SnapLen: packet.EthernetLen})
	if err != nil {
		return err
	}
	t := &trace{mirror: mirror, port: port.number, printf: p.printf}
	port.trace = t
	go func() {
		for tick := time.Tick(50 * time.Millisecond); ; t.print() {
			select {
			case <-tick:
			case <-mirror.Done():
				return
			}
		}
	}()
	return nil
}

func (port *promptPort) endTrace() {
	if t := port.trace; t != nil {
		t.mirror.Close()
		t.print()
		port.trace = nil
	}
}

// print shows the packets that are waiting. Any goroutine may call it.
func (t *trace) print() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for p := range t.mirror.Drain() {
		verb, direction := "received", "Receive"
		if p.Sent {
			verb, direction = "sent", "Send"
		}
		header := make(packet.Ethernet, packet.EthernetLen) // a runt's is filled with zeros
		copy(header, p.Data)
		fmt.Fprintf(&text, "port %d/queue %d: %s 1 packets\n  src=%s - dst=%s - type=0x%04x - length=%d - %s queue=%#x\n", t.port, p.Queue, verb,
			upperMAC(header.Source()), upperMAC(header.Destination()), uint16(header.Type()), p.WireLen, direction, p.Queue)
	}
	if lost := t.mirror.Lost(); lost > t.lost {
		fmt.Fprintf(&text, "port %d: %d more packets came too fast to be shown\n", t.port, lost-t.lost)
		t.lost = lost
	}
	if text.Len() > 0 {
		t.printf("%s", &text)
	}
}

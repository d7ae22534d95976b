package roce

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/packet"
)

const (
	// A fuzzed node's own requests use the first half of its memory.
	fuzzMemory = 4096
	fuzzWork   = 4
)

// busyLink has fuzzWork requests and receives posted at each end.
func busyLink(datagram bool) *link {
	l := newLinkWith(1, datagram, fuzzMemory)
	for _, n := range []*node{l.a, l.b} {
		for i, op := range [fuzzWork]Op{Send, Read, FetchAdd, Write} {
			local := []Span{span(i*512, testMTU+20)}
			n.receives = append(n.receives, Receive{Index: uint32(i), Local: local})
			if op == FetchAdd {
				local = []Span{span(i*512, 8)}
			}
			n.requests = append(n.requests, Request{Index: uint32(i), Signaled: true, Op: op, Local: local, Remote: span(fuzzMemory/2, 0)})
		}
		if datagram {
			n.requests = nil
		}
	}
	return l
}

// carry frames a packet's transport headers and data, with a good CRC.
func (l *link) carry(transport []byte) []byte {
	frame := (&pdu{payload: make([]byte, len(transport))}).frame(l.a.Address, l.b.Address, 1)
	ip := packet.IPv4(frame[packet.EthernetLen:][:bthAt+len(transport)+icrcLen])
	ip.SetTotalLen(uint16(len(ip)))
	end := bthAt + copy(ip[bthAt:], transport)
	if len(transport) >= bthLen {
		binary.LittleEndian.PutUint32(ip[end:], icrc(ip[:end]))
	}
	return frame[:packet.EthernetLen+len(ip)]
}

// FuzzPeer gives a busy queue pair any packets, each after two bytes of length.
// It must send only sound frames, keep its memory from a peer that may not
// write, and complete each request and receive once and in order.
func FuzzPeer(f *testing.F) {
	const separator = 2
	var script []byte
	record := func(frame []byte) {
		transport := frame[packet.EthernetLen+bthAt : len(frame)-icrcLen]
		script = append(binary.BigEndian.AppendUint16(script, uint16(len(transport))), transport...)
		f.Add(script, false, true)
	}
	l := busyLink(false)
	for range 4 {
		l.b.Poll(l.now, l.a.Input)
		l.a.Poll(l.now, func(frame []byte) bool { record(frame); return l.b.Input(frame) })
	}
	script = nil
	record((&pdu{opcode: opDatagramWith, qp: l.b.qp.number, qkey: l.b.qp.QKey, payload: []byte("hello")}).frame(l.a.Address, l.b.Address, 1))
	f.Add(script, true, false)

	f.Fuzz(func(t *testing.T, script []byte, datagram, writable bool) {
		l := busyLink(datagram)
		n, requests, before := l.b, len(l.b.requests), slices.Clone(l.b.memory)
		if !writable {
			n.qp.Access = RemoteRead
		}
		poll := func() {
			l.now = l.now.Add(time.Millisecond)
			n.Poll(l.now, func(frame []byte) bool {
				if _, ok := parse(frame[packet.EthernetLen:]); !ok && packet.Ethernet(frame).Type() != packet.EtherTypeARP {
					t.Fatalf("it sent %x", frame)
				}
				return true
			})
		}
		n.Input(script) // as a frame, for the checks below the transport
		for poll(); len(script) > separator; poll() {
			size := min(int(binary.BigEndian.Uint16(script)), len(script)-separator, 2*testMTU)
			frame := l.carry(script[separator:][:size])
			if p, ok := parse(frame[packet.EthernetLen:]); ok {
				if again, _ := parse(p.frame(l.a.Address, n.Address, 1)[packet.EthernetLen:]); !reflect.DeepEqual(again, p) {
					t.Fatalf("%+v reads back as %+v", p, again)
				}
			}
			n.Input(frame)
			script = script[separator+size:]
		}
		n.qp.Flush()
		if !writable && !bytes.Equal(n.memory[fuzzMemory/2:], before[fuzzMemory/2:]) {
			t.Fatal("a peer that may only read has written")
		}
		all := []uint32{0, 1, 2, 3}
		if sent, got := indices(n.sent), indices(n.got); !slices.Equal(sent, all[:requests]) || !slices.Equal(got, all) {
			t.Fatalf("requests %v and receives %v completed", sent, got)
		}
	})
}

func indices(completions []Completion) (all []uint32) {
	for _, c := range completions {
		all = append(all, c.Index)
	}
	return all
}

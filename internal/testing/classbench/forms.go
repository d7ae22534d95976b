package classbench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/gopmd/gopmd/acl"
	"github.com/gopmd/gopmd/packet"
)

// Frame returns a packet that has the header's ports and then zeros, whatever its protocol.
func (h Header) Frame() []byte {
	source, destination := h.Source.Addr(), h.Destination.Addr()
	frame := make([]byte, packet.EthernetLen+packet.IPv6Len+packet.TCPLen)
	var transport []byte
	if source.Is4() {
		network := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4})
		transport = packet.IPv4(network).Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: h.Protocol})
	} else {
		network := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv6})
		transport = packet.IPv6(network).Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: h.Protocol})
	}
	binary.BigEndian.PutUint32(transport, uint32(h.Source.Port())<<16|uint32(h.Destination.Port()))
	return frame
}

// FilterRules returns the rules for frames. A result is the number of the rule's line.
func (l Load) FilterRules() []acl.FilterRule {
	rules := make([]acl.FilterRule, len(l.Rules))
	for i, r := range l.Rules {
		var ports [2]acl.Ports
		for side, ends := range r.Ports {
			if ends != [2]uint16{0, 65535} {
				ports[side] = acl.PortRange(ends[0], ends[1])
			}
		}
		rules[i] = acl.FilterRule{Source: r.Prefixes[0], Destination: r.Prefixes[1], Protocol: r.Protocol,
			SourcePorts: ports[0], DestinationPorts: ports[1], Result: uint32(i + 1)}
	}
	return rules
}

// Keys returns the trace as keys for a classifier: protocol, addresses and ports.
func (l Load) Keys() (keys []byte, keyLen int) {
	for _, h := range l.Trace {
		keys = append(append(append(keys, byte(h.Protocol)), h.Source.Addr().AsSlice()...), h.Destination.Addr().AsSlice()...)
		keys = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(keys, h.Source.Port()), h.Destination.Port())
	}
	return keys, len(keys) / len(l.Trace)
}

// KeyRules returns the rules for those keys. A result is the number of the rule's line.
func (l Load) KeyRules() []acl.Rule {
	rules := make([]acl.Rule, len(l.Rules))
	for i, r := range l.Rules {
		value, mask := []byte{byte(r.Protocol)}, []byte{r.protocolMask()}
		for _, p := range r.Prefixes {
			value = append(value, p.Addr().AsSlice()...)
			for bit := 0; bit < p.Addr().BitLen(); bit += 8 {
				mask = append(mask, ^byte(0xff>>min(8, max(0, p.Bits()-bit))))
			}
		}
		rules[i] = acl.Rule{Value: value, Mask: mask, Result: uint32(i + 1)}
		for side, ends := range r.Ports {
			rules[i].Ranges = append(rules[i].Ranges, acl.Range{
				Offset: len(mask) + 2*side, Low: binary.BigEndian.AppendUint16(nil, ends[0]), High: binary.BigEndian.AppendUint16(nil, ends[1]),
			})
		}
	}
	return rules
}

func (r Rule) protocolMask() byte { return 0xff * min(byte(r.Protocol), 1) }

// RunDPDK writes the load's files in dir, and returns what program, which is
// dpdk-test-acl, prints for them. It adds eal and options to the command line.
func (l Load) RunDPDK(program, dir string, eal []string, options ...string) ([]byte, error) {
	var rules, trace bytes.Buffer
	for _, r := range l.Rules {
		fmt.Fprintf(&rules, "@%v %v %d : %d %d : %d %#x/%#x\n", r.Prefixes[0], r.Prefixes[1],
			r.Ports[0][0], r.Ports[0][1], r.Ports[1][0], r.Ports[1][1], byte(r.Protocol), r.protocolMask())
	}
	for _, h := range l.Trace {
		for _, addr := range []netip.Addr{h.Source.Addr(), h.Destination.Addr()} {
			if addr.Is4() {
				fmt.Fprint(&trace, binary.BigEndian.Uint32(addr.AsSlice()), " ")
			} else {
				fmt.Fprint(&trace, addr, " ")
			}
		}
		fmt.Fprintln(&trace, h.Source.Port(), h.Destination.Port(), byte(h.Protocol))
	}
	rulesFile, traceFile := filepath.Join(dir, "rules"), filepath.Join(dir, "trace")
	if err := errors.Join(os.WriteFile(rulesFile, rules.Bytes(), 0o600), os.WriteFile(traceFile, trace.Bytes(), 0o600)); err != nil {
		return nil, err
	}
	args := slices.Concat([]string{"--no-pci", "--no-shconf", "--no-telemetry"}, eal,
		[]string{"--", "--rulesf=" + rulesFile, "--tracef=" + traceFile, fmt.Sprint("--tracenum=", len(l.Trace))}, options)
	if l.Trace[0].Source.Addr().Is6() {
		args = append(args, "--ipv6")
	}
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s: %w; the output ended with %q", program, err, output[max(0, len(output)-400):])
	}
	return output, nil
}

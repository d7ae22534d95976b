package conntrack

import (
	"time"

	"github.com/gopmd/gopmd/packet"
)

// state is a connection's one word: the second at which it expires, and what it has seen.
// Zero is a connection that has ended.
type state uint64

const (
	replied     state = 1 << iota
	assured           // the opener has acknowledged a reply
	originalFIN       // and replyFIN after it
	replyFIN
	reset

	progress    = 1<<expiryShift - 1
	expiryShift = 8
)

func secondOf(t time.Duration) state { return state(max(t, 0) / time.Second) }

func (s state) expired(now state) bool { return s>>expiryShift <= now }

func (s state) closed() bool { return s&reset != 0 || s&(originalFIN|replyFIN) == originalFIN|replyFIN }

// lifetimes are Config's timeouts, in seconds, with one more for the second that has begun.
type lifetimes struct{ established, transitory, closed, udp, icmp state }

// after returns the state that a packet leaves. It follows RFC 7857, section 2, which checks no
// sequence numbers: a reset can only shorten the timeout, and further traffic undoes that.
func (l *lifetimes) after(old state, protocol packet.Protocol, flags packet.TCPFlags, reply uint32, now state) state {
	s, life := old&progress, l.udp
	switch protocol {
	case packet.ProtocolUDP:
	case packet.ProtocolTCP:
		if life = l.transitory; flags&(packet.TCPSyn|packet.TCPAck) == packet.TCPSyn && s.closed() {
			s = 0 // its ports are used again
		}
		switch s &^= reset; {
		case flags&packet.TCPRst != 0:
			return min(now+l.closed, old>>expiryShift)<<expiryShift | s | reset // section 7.1
		case reply == 1:
			s |= replied
		case s&replied != 0 && flags&packet.TCPAck != 0:
			s |= assured
		}
		if flags&packet.TCPFin != 0 {
			s |= originalFIN << reply
		}
		if s.closed() {
			life = l.closed
		} else if s&assured != 0 {
			life = l.established
		}
	default:
		life = l.icmp
	}
	return (now+life)<<expiryShift | s
}

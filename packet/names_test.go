package packet

import (
	"fmt"
	"testing"
)

func TestNamesLeaveNumericVerbsAlone(t *testing.T) {
	got := fmt.Sprintf("%v %#04[1]x %v, %-4v|%[3]d %v, %v %#[5]x %v", EtherTypeIPv4, EtherType(0x88cc), ProtocolTCP, Protocol(89), TCPSyn|TCPAck, TCPFlags(0))
	if want := "IPv4 0x0800 0x88cc, TCP |6 89, SYN|ACK 0x12 none"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

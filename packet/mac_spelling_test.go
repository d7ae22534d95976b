package packet_test

import (
	"testing"

	"github.com/gopmd/gopmd/packet"
)

func TestMACInDPDKsSpellings(t *testing.T) {
	for text, good := range map[string]bool{
		"2:0:5e:10:0:1": true, "02.00.5E.10.00.01": true, "0200:5e10:0001": true, "0200-5e10-0001": true,
		"2:0:5e-10:0:1": false, "2::5e:10:0:1": false, "200:5e10:1": false,
	} {
		var m packet.MAC
		if err := m.UnmarshalText([]byte(text)); (err == nil) != good || good && m.String() != "02:00:5e:10:00:01" {
			t.Errorf("%s reads as %v, %v", text, m, err)
		}
	}
}

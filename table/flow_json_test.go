package table

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/packet"
)

func TestFlowKeyIsTextInJSON(t *testing.T) {
	key := FlowKeyFrom(packet.ProtocolTCP, netip.MustParseAddrPort("192.0.2.1:4000"), netip.MustParseAddrPort("192.0.2.2:80"))
	var got map[string]string
	text, err := json.Marshal(map[FlowKey]FlowKey{key: key.Reverse()})
	if err != nil || json.Unmarshal(text, &got) != nil || got["192.0.2.1:4000 > 192.0.2.2:80 protocol 6"] != "192.0.2.2:80 > 192.0.2.1:4000 protocol 6" {
		t.Errorf("got %s and %v", text, err)
	}
}

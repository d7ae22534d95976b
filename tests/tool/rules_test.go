package tool

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/classbench"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// mixedTraffic returns 3000 frames, and the same by kind: DNS, other UDP, and TCP.
func mixedTraffic() (all [][]byte, byKind [3][][]byte) {
	for i := range 3000 {
		h := classbench.Header{
			Source:      netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), uint16(1024+i)),
			Destination: netip.AddrPortFrom(netip.MustParseAddr("198.51.100.1"), []uint16{53, 123, 53}[i%3]),
			Protocol:    []packet.Protocol{packet.ProtocolUDP, packet.ProtocolUDP, packet.ProtocolTCP}[i%3],
		}
		all, byKind[i%3] = append(all, h.Frame()), append(byKind[i%3], h.Frame())
	}
	return all, byKind
}

func TestRuleDropsFromTheFirstPacket(t *testing.T) {
	const rule = "ingress pattern eth / ipv4 / udp dst is 53 / end actions count / drop / end"
	all, byKind := mixedTraffic()
	in, outs := captest.Write(t, all...), []string{outputFile(t), outputFile(t)}
	p := start(t, "fwd --no-huge --portlist 1,0", "--flow", "1 "+rule,
		"--vdev", "net_pcap0,rx_pcap="+in+",tx_pcap="+outs[0], "--vdev", "net_pcap1,rx_pcap="+in+",tx_pcap="+outs[1]).expect(0)
	captest.Equal(t, captest.Read(t, outs[1]), all)
	captest.Equal(t, captest.Read(t, outs[0]), slices.DeleteFunc(slices.Clone(all), func(frame []byte) bool {
		return slices.ContainsFunc(byKind[0], func(dns []byte) bool { return slices.Equal(dns, frame) })
	}))
	testenv.WantText(t, p.Stdout(), fmt.Sprintf("net_pcap1: rule 0 in software, 1000 packets, %d bytes: %s\n", 1000*len(all[0]), rule))
}

func TestIsolatedPortSteersByPriority(t *testing.T) {
	all, byKind := mixedTraffic()
	outs := []string{outputFile(t), outputFile(t)}
	device := fmt.Sprintf("net_pcap0,rx_pcap=%s,rx_pcap=%s,tx_pcap=%s,tx_pcap=%s", captest.Write(t, all...), captest.Write(t), outs[0], outs[1])
	p := start(t, "fwd --no-huge --json --flow-isolate-all", "--vdev", device,
		"--flow", "0 priority 1 ingress pattern eth / ipv4 / udp / end actions queue index 0 / end",
		"--flow", "flow create 0 ingress pattern eth / ipv4 / udp dst is 0x35 / end\r\n actions queue index 1 / count / end\r\n").expect(0)
	captest.Equal(t, captest.Read(t, outs[0]), byKind[1])
	captest.Equal(t, captest.Read(t, outs[1]), byKind[0])
	var got struct {
		Ports []struct {
			Filtered int `json:"rx_filtered"`
			Rules    []struct {
				Place   string
				Packets json.Number
			}
		}
	}
	testenv.Must(t, json.Unmarshal([]byte(p.Stdout()), &got))
	if want := "{[{1000 [{software } {software 1000}]}]}"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s, in %s", got, want, p.Stdout())
	}
}

// The model's wire is a loop, so the opening burst of 32 comes back and meets the rule.
func TestRuleRunsInHardware(t *testing.T) {
	p := start(t, "fwd --no-huge --sim mlx5,loopback=1 --tx-first --forward-mode=rxonly --flow-isolate-all --duration=3",
		"--flow", "0 ingress pattern eth / ipv4 / udp dst is 9 / end actions count / queue index 0 / end").expect(0)
	testenv.WantText(t, p.Stdout(), "rule 0 in hardware, 32 packets")
}

func TestWrongRulesAreWrongUsage(t *testing.T) {
	for rule, parts := range map[string][]string{
		"ingress pattern eth / end actions drop / end": {"port's number"},
		"0": {"empty"},
		"0 ingress pattern eth / ipv5 / end actions drop / end":   {`"ipv5" after "eth /"`, `"ipv4"`},
		"1 ingress pattern eth / end actions drop / end":          {"port 1", "0 to 0"},
		"0 ingress pattern eth / end actions queue index 1 / end": {"--flow", "queue 1"},
	} {
		start(t, "fwd --no-huge --vdev net_null0 --duration=1", "--flow", rule).Expect(2, parts...)
	}
}

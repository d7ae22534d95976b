package ethtool

import "testing"

func TestSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"rx_crc_errors": "rx_crc_errors", "rx-0.packets": "rx_0_packets", "[3]: tx_bytes": "queue_3_tx_bytes", "  TSO pkts tx": "tso_pkts_tx",
	} {
		if got := snakeCase(name); got != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}
}

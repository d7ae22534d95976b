package main

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/forward"
	"github.com/gopmd/gopmd/internal/testenv"
)

func TestRatesWhenSentCountsFall(t *testing.T) {
	at := func(seconds float64, sent, dropped uint64) forward.Report {
		stats := ethdev.Stats{TxPackets: sent, TxBytes: 60 * sent, TxDropped: dropped}
		return forward.Report{Seconds: seconds, Ports: []forward.PortReport{{Stats: stats}}}
	}
	var out strings.Builder
	writeRates(&out, at(1, 10, 0), at(2, 7, 3))
	testenv.WantText(t, strings.Join(strings.Fields(out.String()), " "), "tx 0.00 pps 0.00 bit/s lost 3")
}

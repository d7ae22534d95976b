package main

import (
	"fmt"
	"testing"

	"github.com/gopmd/gopmd/sim/testnet"
)

func TestFlowsStayInOrderOnSixCPUs(t *testing.T) {
	const flows, frames = 7, 5000
	net := testnet.New(t, testnet.Config{Ports: 2, Workers: 6})
	left, right := net.Port(0).Host("192.0.2.1"), net.Port(1).Host("192.0.2.2")
	net.Start(run)
	for i := range frames {
		left.Send(testnet.Frame{DestinationMAC: right.MAC, From: fmt.Sprint(":", 1+i%flows), To: "192.0.2.2:9", Payload: fmt.Sprint(i / flows)})
	}
	got, next := right.Receive(), map[string]int{}
	for _, f := range got {
		if f.Payload != fmt.Sprint(next[f.From]) {
			t.Fatalf("%v came in place %d", f, next[f.From])
		}
		next[f.From]++
	}
	if len(got) != frames {
		t.Errorf("%d of %d frames came", len(got), frames)
	}
}

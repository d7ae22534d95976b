package main

import (
	"testing"
	"time"

	"github.com/gopmd/gopmd/sim/testnet"
)

func TestNAT(t *testing.T) {
	net := testnet.New(t, testnet.Config{Ports: 2, Workers: 4})
	client, gateway := net.Port(inside).Host("10.0.0.2"), net.Port(outside).Host("192.0.2.254")
	net.Start(run, "--inside=10.0.0.1/24", "--outside=192.0.2.1/24", "--gateway=192.0.2.254", "--connections=100")

	client.Send(testnet.Frame{From: ":4000", To: "203.0.113.5:53", Payload: "question"})
	question := gateway.Expect(testnet.Frame{From: "192.0.2.1", To: "203.0.113.5:53", TTL: 63, Payload: "question"})

	// The answer gets through, whichever worker receives it.
	for gateway.Queue = range 4 {
		gateway.Send(question.Reply("answer"))
		client.Expect(testnet.Frame{From: "203.0.113.5:53", To: "10.0.0.2:4000", Payload: "answer"})
	}

	// So does an ICMP error, which quotes what the client sent.
	gateway.Send(testnet.Frame{To: "192.0.2.1", ICMP: testnet.TooBig, MTU: 1400, Quote: &question})
	client.Expect(testnet.Frame{ICMP: testnet.TooBig, MTU: 1400, Quote: &testnet.Frame{From: "10.0.0.2:4000"}})

	// An idle connection is forgotten.
	net.Advance(6 * time.Minute)
	gateway.Send(question.Reply("too late"))
	client.ExpectNothing()
	if n := net.Count("nat_unsolicited"); n != 1 {
		t.Errorf("%d packets were dropped as unsolicited, want 1", n)
	}
}

package main

import (
	"encoding/json"
	"errors"
	"net"
	"path/filepath"
	"time"
)

// warmUp follows the first packet. In it, a link's pages are first touched.
const warmUp = 150 * time.Millisecond

// counterRate returns the Mpps of port 0's ipackets or opackets during window, in the
// program that has that runtime directory.
func counterRate(runtimeDir, counter string, window time.Duration) (float64, error) {
	socket := filepath.Join(runtimeDir, "dpdk/rte/dpdk_telemetry.v2")
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		packets, _, err := readCounter(socket, counter)
		if packets > 0 {
			break
		}
		if time.Now().After(deadline) {
			return 0, errors.Join(errors.New("no packet moved"), err)
		}
	}
	time.Sleep(warmUp)
	first, began, errFirst := readCounter(socket, counter)
	time.Sleep(window)
	last, ended, errLast := readCounter(socket, counter)
	return float64(last-first) / ended.Sub(began).Seconds() / 1e6, errors.Join(errFirst, errLast)
}

// readCounter returns port 0's count of packets and when it was read. On busy CPUs
// an answer can be late, which blurs that time, so it takes the quickest of a few.
func readCounter(socket, counter string) (packets uint64, at time.Time, err error) {
	conn, err := net.Dial("unixpacket", socket)
	if err != nil {
		return 0, at, err
	}
	defer conn.Close()
	message := make([]byte, 16<<10)
	if _, err := conn.Read(message); err != nil { // the greeting
		return 0, at, err
	}
	quickest := time.Hour
	for try := 0; try < 5 && quickest > 2*time.Millisecond; try++ {
		asked := time.Now()
		_, errAsk := conn.Write([]byte("/ethdev/stats,0"))
		n, errRead := conn.Read(message)
		took := time.Since(asked)
		var reply map[string]map[string]json.RawMessage
		var count uint64
		errReply := json.Unmarshal(message[:n], &reply)
		if err := errors.Join(errAsk, errRead, errReply, json.Unmarshal(reply["/ethdev/stats"][counter], &count)); err != nil {
			return 0, at, err
		}
		if took < quickest {
			quickest, packets, at = took, count, asked.Add(took/2)
		}
	}
	return packets, at, nil
}

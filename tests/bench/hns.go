package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/testing/hnsfake"
	"github.com/gopmd/gopmd/rdma"
)

func init() {
	const unit, against = "M requests/s", "libhns"
	register(suite{
		name: "hns", order: 80,
		rows: []row{
			{title: "hns: post signaled writes in bursts, and poll them", unit: unit, against: against, wanted: "1.0x"},
			{title: "the same, posting only", unit: unit, against: against},
			{title: "the same, polling only", unit: unit, against: against},
			{title: "the same, posting and polling one at a time", unit: unit, against: against, wanted: "1.0x"},
		},
		ours: hnsRates(hnsTimes), reference: hnsRates(libhnsTimes),
	})
}

// hnsDevice has no direct WQE, with which libhns crashes on amd64.
var hnsDevice = hnsfake.Config{Version: hns.HIP09, Flags: hns.QPSendRecord | hns.QPRecvRecord | hns.QPOwnerDoorbell, SGEs: 1, Depth: 256}

const hnsBurst, hnsRoundsPerSecond = 32, 20000

// hnsRates takes a function that returns the nanoseconds to post and to poll a
// request. The time to write completions, which is the device's, is in neither.
func hnsRates(times func(l *lab, burst int) (post, poll float64, err error)) measure {
	return func(l *lab) ([]float64, error) {
		post, poll, err := times(l, hnsBurst)
		if err != nil {
			return nil, err
		}
		postOne, pollOne, err := times(l, 1)
		return []float64{1e3 / (post + poll), 1e3 / post, 1e3 / poll, 1e3 / (postOne + pollOne)}, err
	}
}

func libhnsTimes(l *lab, burst int) (post, poll float64, err error) {
	libhns := hnsfake.Libhns(l.dir)
	if err := libhns.Build(); err != nil {
		return 0, 0, err
	}
	output, err := libhns.Run(hnsDevice, nil, burst, l.seconds*hnsRoundsPerSecond)
	if err == nil {
		_, err = fmt.Sscan(string(output), &post, &poll)
	}
	return post, poll, err
}

func hnsTimes(l *lab, burst int) (post, poll float64, err error) {
	d, err := hnsfake.Open(hnsDevice)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	requests, completions := make([]rdma.Send, burst), make([]rdma.Completion, burst)
	for i := range requests {
		requests[i] = rdma.Send{ID: uint64(i), Op: rdma.OpWrite, SGEs: []rdma.SGE{{Addr: 4096, Len: 64, Key: 1}}, Remote: rdma.Remote{Addr: 8192, Key: 2}}
	}
	var posting, polling time.Duration
	rounds, depth := l.seconds*hnsRoundsPerSecond, hnsDevice.Depth
	for range rounds {
		start := time.Now()
		for i := 0; i < depth; i += burst {
			if n, err := d.QP.PostSend(requests); n != burst {
				return 0, 0, errors.Join(errors.New("a burst was not posted"), err)
			}
		}
		posting += time.Since(start)
		for i := range depth {
			d.Complete(false, i)
		}
		start = time.Now()
		for i := 0; i < depth; i += burst {
			if d.CQ.Poll(completions) != burst {
				return 0, 0, errors.New("a burst did not complete")
			}
		}
		polling += time.Since(start)
	}
	total := float64(rounds) * float64(depth)
	return float64(posting) / total, float64(polling) / total, nil
}

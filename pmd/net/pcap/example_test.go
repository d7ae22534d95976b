package pcap_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Write a packet to a file, and read it back.
func Example() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	files := []string{filepath.Join(dir, "one.pcap")}
	rt := must(eal.Init(eal.Config{}))
	defer rt.Close()
	config := ethdev.Config{Pool: must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256}))}
	cache := config.Pool.NewCache()
	defer cache.Close()

	out := must(pcap.Open(rt, pcap.Options{Outputs: files}, config))
	tx := must(out.LeaseTx(0, cache))
	if b, ok := cache.Alloc(); ok {
		clear(b.Append(60))
		b.SetTimestamp(1_700_000_000_123_456_789)
		tx.SendOrDrop([]mbuf.Buf{b})
	}
	tx.Release()
	if err := out.Close(); err != nil { // such as a full disk
		log.Fatal(err)
	}

	in := must(pcap.Open(rt, pcap.Options{Inputs: files}, config))
	rx := must(in.LeaseRx(0, cache))
	defer rx.Release()
	for burst := make([]mbuf.Buf, 32); rx.Err() == nil; {
		for _, b := range burst[:rx.Receive(burst)] {
			at, _ := b.Timestamp()
			fmt.Println(b.Len(), "bytes at", at)
			cache.Free(b)
		}
	}
	fmt.Println(rx.Err())
	// Output:
	// 60 bytes at 1700000000123456789
	// EOF
}

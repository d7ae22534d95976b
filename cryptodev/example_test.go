package cryptodev_test

import (
	"crypto/rand"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Encrypt a packet's payload in place, authenticating its header, and undo it.
func Example() {
	rt := must(eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}}))
	defer rt.Close()
	cache := must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 64})).NewCache()
	defer cache.Close()
	device := must(cryptodev.Open(rt, "crypto_soft0", cryptodev.Config{})) // or "03:00.0"
	qp := must(device.Lease(0))
	defer qp.Release()

	key := make(cryptodev.Key, 32)
	rand.Read(key)
	seal := must(device.NewSession(cryptodev.SessionConfig{Algorithm: cryptodev.AESGCM, Key: key}))
	open := must(device.NewSession(cryptodev.SessionConfig{Algorithm: cryptodev.AESGCM, Key: key, Decrypt: true}))
	clear(key)

	b, _ := cache.Alloc()
	defer cache.Free(b)
	cache.Write(b, []byte("head:payload"))
	op := &cryptodev.Op{Src: b, Offset: 5, Length: 7, AAD: b.Bytes()[:5]}
	rand.Read(op.IV[:12])

	burst := []*cryptodev.Op{op}
	for _, op.Session = range []*cryptodev.Session{seal, open} {
		qp.Enqueue(burst)
		for qp.InFlight() > 0 {
			qp.Dequeue(burst)
		}
		fmt.Println(op.Status, string(b.Bytes()) == "head:payload")
	}
	// Output:
	// ok false
	// ok true
}

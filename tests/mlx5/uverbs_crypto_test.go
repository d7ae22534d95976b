package mlx5_test

import (
	"bytes"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/crypto/mlx5crypto"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

func init() { overUverbs("crypto", (*uverbsGuest).checkCrypto) }

// checkCrypto gives the adapter and the software driver the same operations, on
// chained buffers. The bad tag makes the adapter's queue pairs restart.
func (g *uverbsGuest) checkCrypto() {
	cache := pooltest.Cache(g, smallPool(g.T, g.rt, 64))
	var results [2][]*cryptodev.Op
	for i, name := range []string{g.address + ",class=crypto", "crypto_soft"} {
		device, err := cryptodev.Open(g.rt, name, cryptodev.Config{Depth: 4})
		g.keep(device, err)
		key := []byte("thirty-two bytes of a test's key")
		for _, config := range []cryptodev.SessionConfig{
			{Algorithm: cryptodev.AESXTS, Key: key, DataUnit: 512},
			{Algorithm: cryptodev.AESGCM, Key: key, Decrypt: true},
			{Algorithm: cryptodev.AESGCM, Key: key[:16]},
			{Algorithm: cryptodev.AESXTS, Key: key, Decrypt: true},
		} {
			session, err := device.NewSession(config)
			g.must(err)
			b := pooltest.Packet(g, cache, bytes.Repeat([]byte("data"), 1100))
			g.Cleanup(func() { cache.Free(b) })
			results[i] = append(results[i], &cryptodev.Op{Session: session, Src: b, Offset: 14, Length: 4096, IV: [16]byte(key)})
		}
		qp, err := device.Lease(0)
		g.must(err)
		g.Cleanup(qp.Release)
		qp.Enqueue(results[i])
		testenv.Eventually(g, name+" has finished", func() bool {
			qp.Dequeue(make([]*cryptodev.Op, 4))
			return qp.InFlight() == 0
		})
		if got := device.Stats(); got != (cryptodev.Stats{Enqueued: 4, Dequeued: 4, Bytes: 3 * 4096, AuthFailed: 1}) {
			g.Errorf("%s counted %+v", name, got)
		}
	}
	for i, got := range results[0] {
		if want := results[1][i]; got.Status != want.Status || got.Tag != want.Tag || !bytes.Equal(pooltest.Bytes(got.Src), pooltest.Bytes(want.Src)) {
			g.Errorf("operation %d is %v, and differs from software's", i, got.Status)
		}
	}
}

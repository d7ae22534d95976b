package crypto_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/cryptodev/cryptodevtest"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/proto/keywrap"
)

func TestConformance(t *testing.T) {
	for _, target := range targets {
		var r *rig
		t.Run(target.name, func(t *testing.T) {
			cryptodevtest.Run(t, cryptodevtest.Harness{
				Configure: func(t testing.TB, config *eal.Config) { r = attach(t, target, config) },
				Open: func(_ testing.TB, rt *eal.Runtime, config cryptodev.Config) *cryptodev.Device {
					r.rt = rt
					return r.openDevice(config)
				},
				Wrap: wrapWithTag,
			})
		})
	}
}

// The suite takes either answer.
func TestGCMOfNothing(t *testing.T) {
	for status, target := range map[cryptodev.Status]target{cryptodev.OK: software, cryptodev.BadLength: bf3} {
		r := newRig(t, target).open()
		op := &cryptodev.Op{Session: r.Session(packetsKey), Src: r.Packet(nil)}
		r.Do(op)
		r.Expect(target.name, op, status, nil)
	}
}

func TestBadSessionsNameTheCauseAndNotTheKey(t *testing.T) {
	eachTarget(t, func(r *rig) {
		key := func(n int) []byte { return bytes.Repeat([]byte("Z"), n) }
		for _, c := range []cryptodev.SessionConfig{
			{Key: key(32)},
			{Algorithm: xts, Key: key(33)},
			{Algorithm: xts, Key: key(32), DataUnit: 8},
			{Algorithm: xts, Key: key(32), TagSize: 16},
			{Algorithm: xts, Key: key(48), Wrapped: true},
			{Algorithm: gcm, Key: key(16), TagSize: 4},
			{Algorithm: gcm, Key: key(16), DataUnit: 512},
		} {
			_, err := r.Device.NewSession(c)
			text := fmt.Sprintf("%v %v %#v %x %s", err, c, c, c.Key, c.Key)
			if err == nil || !strings.HasPrefix(text, r.Device.Name()) || strings.Contains(text, "ZZ") || strings.Contains(text, "5a5a") || strings.Contains(text, "90 90") {
				r.Error(text)
			}
		}
	})
}

func TestLeases(t *testing.T) {
	eachTarget(t, func(r *rig) {
		for _, index := range []int{-1, 0, 2} {
			if _, err := r.Device.Lease(index); err == nil {
				r.Errorf("leased queue %d", index)
			}
		}
		if _, err := cryptodev.Open(r.rt, r.name, cryptodev.Config{}); err == nil {
			r.Error("opened twice")
		}
		s := r.Session(sectorKey)
		ops, sealed := r.Sectors(s, depth+1), r.Sealed(s)
		foreign := r.Sectors(must(must(cryptodev.Open(r.rt, "crypto_soft9", cryptodev.Config{})).NewSession(sectorKey)), 1)[0]
		r.Do(foreign)
		r.Expect("another device's session", foreign, cryptodev.BadSession, sector)
		r.slot.SetManual(true)
		if n := r.QP.Enqueue(ops); n != depth || r.QP.InFlight() != depth {
			r.Errorf("took %d", n)
		}
		r.QP.Release()
		r.slot.SetManual(false)
		if r.QP.Enqueue(ops) != 0 || r.QP.Dequeue(ops) != 0 || !errors.Is(r.QP.Err(), cryptodev.ErrClosed) {
			r.Error("a released queue pair works")
		}
		must(0, r.rt.Run(context.Background(), func(w *eal.Worker) (err error) {
			if w.Index() == 0 {
				_, err = r.Device.QueuePair(w)
			}
			return err
		}))
		r.QP = must(r.Device.Lease(0))
		for _, op := range ops[:depth] {
			if r.Device.Driver() == "crypto_soft" {
				r.Expect("released", op, cryptodev.OK, sealed)
			} else {
				r.Expect("released", op, cryptodev.Aborted, make([]byte, 512))
			}
		}
	})
}

func TestRFC3394(t *testing.T) {
	key := unhex("00112233445566778899aabbccddeeff000102030405060708090a0b0c0d0e0f")
	vectors := []struct {
		kek, key int
		wrapped  string
	}{
		{16, 16, "1fa68b0a8112b447aef34bd8fb5a7b829d3e862371d2cfe5"},
		{24, 16, "96778b25ae6ca435f92b5b97c050aed2468ab8a17ad84e5d"},
		{32, 16, "64e8c3f9ce0f5ba263e9777905818a2a93c8191e7d6e8ae7"},
		{24, 24, "031d33264e15d33268f24ec260743edce1c6c7ddee725a936ba814915c6762d2"},
		{32, 24, "a8f9bc1612c68b3ff6e6f4fbe30e71e4769c8b80a32cb8958cd5d17d6b254da1"},
		{32, 32, "28c9f404c4b810f4cbccb35cfb87f8263f5786e2d80ed326cbc7f0e71a99f43bfb988b9b7a02dd21"},
	}
	for i, v := range vectors {
		got, back := must(cryptodev.WrapKey(counting(v.kek), key[:v.key])), must(keywrap.Unwrap(counting(v.kek), unhex(v.wrapped)))
		if !bytes.Equal(got, unhex(v.wrapped)) || !bytes.Equal(back, key[:v.key]) {
			t.Errorf("section 4.%d: wrapped %x, unwrapped %x", i+1, []byte(got), back)
		}
	}
	// The last is an AES-XTS key under the rig's wrapping key.
	eachTarget(t, func(r *rig) {
		config := cryptodev.SessionConfig{Algorithm: xts, Key: unhex(vectors[5].wrapped), Wrapped: true}
		op := &cryptodev.Op{Session: r.Session(config), Src: r.Packet(counting(512)), Length: 512}
		if (op.Session == nil) != (r.Capability(xts).WrappedKeySizes == nil) {
			r.Fatal("the capabilities do not say whether wrapped keys work")
		} else if op.Session == nil {
			return
		}
		r.Do(op)
		if bytes.Equal(op.Src.Bytes(), counting(512)) {
			r.Error("nothing was encrypted")
		}
		op.Session = r.Session(cryptodev.SessionConfig{Algorithm: xts, Key: key, Decrypt: true})
		r.Do(op)
		r.Expect("decrypting with the unwrapped key", op, cryptodev.OK, counting(512))
		config.Key[9] ^= 1
		if _, err := r.Device.NewSession(config); err == nil {
			r.Error("a damaged key was taken")
		}
	})
}

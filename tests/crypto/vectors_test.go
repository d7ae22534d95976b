package crypto_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/proto/keywrap"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
)

func counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func TestIEEE1619(t *testing.T) {
	const (
		e, pi    = "27182818284590452353602874713526", "31415926535897932384626433832795"
		stealing = "fffefdfcfbfaf9f8f7f6f5f4f3f2f1f0bfbebdbcbbbab9b8b7b6b5b4b3b2b1b0"
	)
	eachTarget(t, func(r *rig) {
		for _, v := range []struct {
			number     int
			key        string
			tweak      uint64
			plain      []byte
			start, end string // of the ciphertext
		}{
			{1, strings.Repeat("00", 32), 0, make([]byte, 32), "917cf69ebd68b2ec9b9fe9a3eadda692", "cd43d2f59598ed858c02c2652fbf922e"},
			{2, strings.Repeat("11", 16) + strings.Repeat("22", 16), 0x3333333333, bytes.Repeat([]byte{0x44}, 32), "c454185e6a16936e39334038acef838b", "fb186fff7480adc4289382ecd6d394f0"},
			{4, e + pi, 0, counting(512), "27a7479befa1d476489f308cd4cfa6e2", "0a282df920147beabe421ee5319d0568"},
			{10, e + "62497757247093699959574966967627" + pi + "02884197169399375105820974944592", 0xff, counting(512), "1c3b3a102f770386e4836c99e370cf9b", "c4f36ffda9fcea70b9c6e693e148c151"},
			{15, stealing, 0x123456789a, counting(17), "6c1625db4671522d3d7599601de7ca09", "ed"},
			{16, stealing, 0x123456789a, counting(18), "d069444b7a7e0cab09e24447d24deb1f", "edbf"},
			{17, stealing, 0x123456789a, counting(19), "e5df1351c0544ba1350b3363cd8ef4be", "edbf9d"},
			{18, stealing, 0x123456789a, counting(20), "9d84c813f719aa2c7be3f66171c7c5c2", "edbf9dac"},
		} {
			what := fmt.Sprint("vector ", v.number)
			op := &cryptodev.Op{Session: r.session(cryptodev.SessionConfig{Algorithm: xts, Key: unhex(v.key)}), Src: r.packet(v.plain), Length: len(v.plain)}
			op.SetTweak(v.tweak)
			r.run(op)
			if units := r.capability(xts).DataUnits; units != nil && !slices.Contains(units, len(v.plain)) {
				r.expect(what, op, cryptodev.BadLength, v.plain)
				continue
			}
			if got := pooltest.Bytes(op.Src); op.Status != cryptodev.OK || !bytes.HasPrefix(got, unhex(v.start)) || !bytes.HasSuffix(got, unhex(v.end)) {
				r.Errorf("%s: %v with %x", what, op.Status, got)
			}
			op.Session = r.session(cryptodev.SessionConfig{Algorithm: xts, Key: unhex(v.key), Decrypt: true})
			r.run(op)
			r.expect(what, op, cryptodev.OK, v.plain)
		}
	})
}

// The test cases are those of the GCM specification that NIST publishes.
func TestNISTGCM(t *testing.T) {
	const (
		zero, zeroIV = "00000000000000000000000000000000", "000000000000000000000000"
		key, iv, aad = "feffe9928665731c6d6a8f9467308308", "cafebabefacedbaddecaf888", "feedfacedeadbeeffeedfacedeadbeefabaddad2"
		plain        = "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a721c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39"
		sealed128    = "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"
		sealed256    = "522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662"
	)
	eachTarget(t, func(r *rig) {
		if r.capability(gcm) == nil {
			return
		}
		for number, v := range map[int]struct{ key, iv, aad, plain, sealed, tag string }{
			1:  {zero, zeroIV, "", "", "", "58e2fccefa7e3061367f1d57a4e7455a"},
			2:  {zero, zeroIV, "", zero, "0388dace60b6a392f328c2b971b2fe78", "ab6e47d42cec13bdf53a67b21257bddf"},
			3:  {key, iv, "", plain + "1aafd255", sealed128 + "473f5985", "4d5c2af327cd64a62cf35abd2ba6fab4"},
			4:  {key, iv, aad, plain, sealed128, "5bc94fbc3221a5db94fae95ae7121a47"},
			14: {zero + zero, zeroIV, "", zero, "cea7403d4d606b6e074ec5d3baf39d18", "d0d1c8a799996bf0265b98b5d48ab919"},
			15: {key + key, iv, "", plain + "1aafd255", sealed256 + "898015ad", "b094dac5d93471bdec1a502270e3cc6c"},
			16: {key + key, iv, aad, plain, sealed256, "76fc6ece0f4e1768cddf8853bb2d551b"},
		} {
			what, config := fmt.Sprint("case ", number), cryptodev.SessionConfig{Algorithm: gcm, Key: unhex(v.key)}
			op := &cryptodev.Op{Session: r.session(config), Src: r.packet(unhex(v.plain)), Length: len(v.plain) / 2, AAD: unhex(v.aad)}
			copy(op.IV[:], unhex(v.iv))
			r.run(op)
			if number == 1 && r.device.Driver() == "crypto_mlx5" {
				r.expect(what, op, cryptodev.BadLength, nil)
				continue
			}
			if r.expect(what, op, cryptodev.OK, unhex(v.sealed)); !bytes.Equal(op.Tag[:], unhex(v.tag)) {
				r.Errorf("%s: tag %x", what, op.Tag)
			}
			config.Decrypt = true
			op.Session = r.session(config)
			r.run(op)
			r.expect(what, op, cryptodev.OK, unhex(v.plain))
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
		op := &cryptodev.Op{Session: r.session(config), Src: r.packet(counting(512)), Length: 512}
		if (op.Session == nil) != (r.capability(xts).WrappedKeySizes == nil) {
			r.Fatal("the capabilities do not say whether wrapped keys work")
		} else if op.Session == nil {
			return
		}
		r.run(op)
		if bytes.Equal(op.Src.Bytes(), counting(512)) {
			r.Error("nothing was encrypted")
		}
		op.Session = r.session(cryptodev.SessionConfig{Algorithm: xts, Key: key, Decrypt: true})
		r.run(op)
		r.expect("decrypting with the unwrapped key", op, cryptodev.OK, counting(512))
		config.Key[9] ^= 1
		if _, err := r.device.NewSession(config); err == nil {
			r.Error("a damaged key was taken")
		}
	})
}

package cryptodevtest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
)

func checkIEEE1619(r *rig) {
	const (
		e, pi    = "27182818284590452353602874713526", "31415926535897932384626433832795"
		stealing = "fffefdfcfbfaf9f8f7f6f5f4f3f2f1f0bfbebdbcbbbab9b8b7b6b5b4b3b2b1b0"
	)
	for _, v := range []struct {
		number     int
		key        string
		tweak      uint64
		plain      []byte
		start, end string // of the ciphertext
	}{
		{1, strings.Repeat("00", 32), 0, make([]byte, 32), "917cf69ebd68b2ec9b9fe9a3eadda692", "cd43d2f59598ed858c02c2652fbf922e"},
		{2, strings.Repeat("11", 16) + strings.Repeat("22", 16), 0x3333333333, bytes.Repeat([]byte{0x44}, 32), "c454185e6a16936e39334038acef838b", "fb186fff7480adc4289382ecd6d394f0"},
		{4, e + pi, 0, classrig.Counting(512), "27a7479befa1d476489f308cd4cfa6e2", "0a282df920147beabe421ee5319d0568"},
		{10, e + "62497757247093699959574966967627" + pi + "02884197169399375105820974944592", 0xff, classrig.Counting(512), "1c3b3a102f770386e4836c99e370cf9b", "c4f36ffda9fcea70b9c6e693e148c151"},
		{15, stealing, 0x123456789a, classrig.Counting(17), "6c1625db4671522d3d7599601de7ca09", "ed"},
		{16, stealing, 0x123456789a, classrig.Counting(18), "d069444b7a7e0cab09e24447d24deb1f", "edbf"},
		{17, stealing, 0x123456789a, classrig.Counting(19), "e5df1351c0544ba1350b3363cd8ef4be", "edbf9d"},
		{18, stealing, 0x123456789a, classrig.Counting(20), "9d84c813f719aa2c7be3f66171c7c5c2", "edbf9dac"},
	} {
		what := fmt.Sprint("vector ", v.number)
		op := &cryptodev.Op{Session: r.Session(cryptodev.SessionConfig{Algorithm: xts, Key: unhex(v.key)}), Src: r.Packet(v.plain), Length: len(v.plain)}
		if op.Session == nil {
			continue // the device lacks this size of key
		}
		op.SetTweak(v.tweak)
		r.Do(op)
		if units := r.can.DataUnits; len(units) > 0 && !slices.Contains(units, len(v.plain)) {
			r.Expect(what, op, cryptodev.BadLength, v.plain)
			continue
		}
		if got := pooltest.Bytes(op.Src); op.Status != cryptodev.OK || !bytes.HasPrefix(got, unhex(v.start)) || !bytes.HasSuffix(got, unhex(v.end)) {
			r.Errorf("%s: %v with %x", what, op.Status, got)
		}
		op.Session = r.Session(cryptodev.SessionConfig{Algorithm: xts, Key: unhex(v.key), Decrypt: true})
		r.Do(op)
		r.Expect(what, op, cryptodev.OK, v.plain)
	}
}

// The test cases are those of the GCM specification that NIST publishes.
func checkNISTGCM(r *rig) {
	const (
		zero, zeroIV = "00000000000000000000000000000000", "000000000000000000000000"
		key, iv, aad = "feffe9928665731c6d6a8f9467308308", "cafebabefacedbaddecaf888", "feedfacedeadbeeffeedfacedeadbeefabaddad2"
		plain        = "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a721c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39"
		sealed128    = "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"
		sealed256    = "522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662"
	)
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
		op := &cryptodev.Op{Session: r.Session(config), Src: r.Packet(unhex(v.plain)), Length: len(v.plain) / 2, AAD: unhex(v.aad)}
		if op.Session == nil || len(op.AAD) > r.can.MaxAAD {
			continue
		}
		copy(op.IV[:], unhex(v.iv))
		r.Do(op)
		if number == 1 && op.Status == cryptodev.BadLength {
			continue // a device may refuse to work on nothing
		}
		if r.Expect(what, op, cryptodev.OK, unhex(v.sealed)); !bytes.Equal(op.Tag[:], unhex(v.tag)) {
			r.Errorf("%s: tag %x", what, op.Tag)
		}
		config.Decrypt = true
		op.Session = r.Session(config)
		r.Do(op)
		r.Expect(what, op, cryptodev.OK, unhex(v.plain))
	}
}

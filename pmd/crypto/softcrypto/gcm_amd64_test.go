package softcrypto

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/fips140"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
)

// draws is a seeded source of test cases.
type draws struct {
	*rand.Rand
	source *rand.ChaCha8
}

func newDraws(t *testing.T) draws {
	if !hasVAES {
		t.Skip("this CPU lacks VAES or VPCLMULQDQ")
	}
	source := rand.NewChaCha8([32]byte{})
	return draws{rand.New(source), source}
}

func (d draws) fill(b []byte) []byte {
	_, _ = d.source.Read(b)
	return b
}

func (d draws) session() cryptodev.SessionConfig {
	return cryptodev.SessionConfig{Key: d.fill(make([]byte, 16+8*d.IntN(3))), TagSize: 12 + d.IntN(5)}
}

// area is memory that faults on either side.
type area []byte

func newArea(t *testing.T, size int) area {
	page := os.Getpagesize()
	all := must(unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	t.Cleanup(func() { _ = unix.Munmap(all) })
	must(0, unix.Mprotect(all[page:][:size], unix.PROT_READ|unix.PROT_WRITE))
	return all[page:][:size]
}

func (a area) edge(atEnd bool, n int) []byte {
	if atEnd {
		return a[len(a)-n:]
	}
	return a[:n]
}

func TestAssemblyMatchesTheLibraryBetweenGuardPages(t *testing.T) {
	d := newDraws(t)
	sizes := [][2]int{{maxLength, 20}, {20, maxLength}, {65537, 4099}}
	for n := range 2*powersSize + 40 {
		sizes = append(sizes, [2]int{n, d.IntN(50)}, [2]int{d.IntN(50), n}, [2]int{n, d.IntN(2 * powersSize)}, [2]int{n % 40, n / 40})
	}
	srcArea, dstArea, aadArea := newArea(t, maxLength), newArea(t, maxLength), newArea(t, maxLength)
	for _, size := range sizes {
		for _, atEnd := range []bool{false, true} {
			c, inPlace := d.session(), d.IntN(2) == 0
			fail := func(what string) {
				t.Fatalf("%s: text and AAD of %v, key of %d, tag of %d, in place %v", what, size, len(c.Key), c.TagSize, inPlace)
			}
			src, dst, aad := d.fill(srcArea.edge(atEnd, size[0])), dstArea.edge(atEnd, size[0]), d.fill(aadArea.edge(atEnd, size[1]))
			if inPlace {
				dst = src
			}
			var iv, tag [16]byte
			d.fill(iv[:])
			plain, unused := slices.Clone(src), slices.Clone(d.fill(tag[:])[c.TagSize:])
			want := must(cipher.NewGCMWithTagSize(must(aes.NewCipher(c.Key)), c.TagSize)).Seal(nil, iv[:nonceSize], plain, aad)

			g := newVectorGCM(c)
			if d.IntN(2) == 0 {
				g.wideFrom = math.MaxUint // as without AVX-512
			}
			if sealVAES(g, &iv, &tag, dst, src, aad); !bytes.Equal(slices.Concat(dst, tag[:]), append(want, unused...)) {
				fail("sealed wrongly")
			}
			d.fill(tag[c.TagSize:])
			for _, part := range [][]byte{dst, aad, iv[:nonceSize], tag[:c.TagSize]} {
				if len(part) == 0 {
					continue
				}
				at, bit := d.IntN(len(part)), byte(1)<<d.IntN(8)
				part[at] ^= bit
				before := slices.Clone(src)
				if openVAES(g, &iv, &tag, src, dst, aad) || !bytes.Equal(src, before) {
					fail("a changed message was accepted, or its plaintext written")
				}
				part[at] ^= bit
			}
			if !inPlace {
				clear(src)
			}
			if !openVAES(g, &iv, &tag, src, dst, aad) || !bytes.Equal(src, plain) {
				fail("opened wrongly")
			}
		}
	}
}

// chain returns a packet of data in up to three segments, of which some may be empty.
func (d draws) chain(t *testing.T, cache *mbuf.Cache, data []byte) mbuf.Buf {
	var rest []mbuf.Buf
	for range d.IntN(3) {
		cut := d.IntN(len(data) + 1)
		rest, data = append(rest, pooltest.Packet(t, cache, data[cut:])), data[:cut]
	}
	b := pooltest.Packet(t, cache, data)
	for _, segment := range slices.Backward(rest) {
		b.Chain(segment)
	}
	return b
}

func TestOperationsMatchTheLibrary(t *testing.T) {
	d, e := newDraws(t), new(engine)
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
	for length := range 1600 {
		c := d.session()
		model := cryptodev.Op{Offset: d.IntN(40), Length: length, AAD: d.fill(make([]byte, d.IntN(40)))}
		d.fill(model.IV[:])
		input := d.fill(make([]byte, model.Offset+length+d.IntN(40)))
		blank := d.fill(make([]byte, len(input)))
		for step, want := range []cryptodev.Status{cryptodev.OK, cryptodev.OK, cryptodev.AuthFailed} {
			c.Decrypt = step > 0 // the last step's input is plaintext again, so its tag is wrong
			if want == cryptodev.AuthFailed && length < 8 {
				model.Tag[0]++
			}
			inPlace := d.IntN(2) == 0
			var outputs [2][]byte
			var tags [2][16]byte
			for i, twin := range []sessionCipher{must(newLibraryGCM(c)), newVectorGCM(c)} {
				op := model
				if op.Src = d.chain(t, cache, input); !inPlace {
					op.Dst = d.chain(t, cache, blank)
				}
				if got := twin.run(e, &op); got != want {
					t.Fatalf("%T, step %d of %d bytes: %v, want %v", twin, step, length, got, want)
				}
				outputs[i], tags[i] = pooltest.Bytes(op.Output()), op.Tag
				if !inPlace {
					if !bytes.Equal(pooltest.Bytes(op.Src), input) {
						t.Fatalf("%T, step %d of %d bytes: the source changed", twin, step, length)
					}
					cache.Free(op.Dst)
				}
				cache.Free(op.Src)
			}
			if want == cryptodev.OK && (!bytes.Equal(outputs[0], outputs[1]) || tags[0] != tags[1]) {
				t.Fatalf("step %d of %d bytes, in place %v: the results differ", step, length, inPlace)
			}
			input, model.Tag = outputs[0], tags[0]
		}
	}
}

func TestCloseWipesTheAssemblysKeys(t *testing.T) {
	g := newVectorGCM(newDraws(t).session())
	if err := g.Close(); err != nil || *g != (vectorGCM{}) {
		t.Errorf("closing gave %v, and left %x", err, g.roundKeys)
	}
}

func TestFIPSModeUsesTheLibrary(t *testing.T) {
	c := must(newGCM(newDraws(t).session()))
	if _, library := c.(*libraryGCM); library != fips140.Enabled() {
		t.Fatalf("got a %T, where FIPS mode is %v", c, fips140.Enabled())
	}
	if !fips140.Enabled() {
		again := exec.Command(must(os.Executable()), "-test.run=^"+t.Name()+"$")
		again.Env = append(os.Environ(), "GODEBUG=fips140=on")
		if output, err := again.CombinedOutput(); err != nil {
			t.Fatalf("in FIPS mode: %v\n%s", err, output)
		}
	}
}

func BenchmarkGCM(b *testing.B) {
	if !hasVAES {
		b.Skip("this CPU lacks VAES or VPCLMULQDQ")
	}
	cache, e := pooltest.Cache(b, pooltest.New(b, mbuf.PoolConfig{})), new(engine)
	c := cryptodev.SessionConfig{Key: make([]byte, 16), TagSize: 16}
	for _, size := range []int{64, 79, 576, 1420} {
		op := &cryptodev.Op{Src: pooltest.Packet(b, cache, make([]byte, size)), Length: size, AAD: make([]byte, 12)}
		for name, twin := range map[string]sessionCipher{"library": must(newLibraryGCM(c)), "assembly": newVectorGCM(c)} {
			b.Run(fmt.Sprint(size, "/", name), func(b *testing.B) {
				for b.Loop() {
					twin.run(e, op)
				}
			})
		}
		cache.Free(op.Src)
	}
}

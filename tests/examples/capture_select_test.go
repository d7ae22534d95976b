package examples

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

func TestCaptureOfPortsAndDropsWithAFilter(t *testing.T) {
	r := newCaptureRig(t)
	other := r
	var err error
	other.port, err = ringnet.Open(r.rt, ringnet.Options{Name: "other"}, ethdev.Config{Pool: r.port.Pool()})
	testenv.Must(t, err)
	testenv.Must(t, other.port.SetMTU(1500))
	p := r.capture(nil, "--drops", "-w", r.file, "any", "greater", "100").Await(`capturing on "loop", "other", "program"`)
	other.loop(60, 101)
	r.loop(102, 60)
	cache := pooltest.Cache(t, r.port.Pool())
	tx, err := other.port.LeaseTx(0, cache)
	testenv.Must(t, err)
	tx.Buffer(pooltest.Packet(t, cache, make([]byte, 2000)))
	tx.Release()
	for _, length := range []int{60, 103} {
		b := pooltest.Packet(t, cache, make([]byte, length))
		r.rt.DropReason("blocked\x1b").AddPacket(nil, b)
		cache.Free(b)
	}
	p.Stop().Expect(0, "6 captured, 0 dropped by the capture")
	const want = `other,0x00000002,101,101,
other,0x00000001,101,101,
loop,0x00000002,102,102,
loop,0x00000001,102,102,
other,0x00000002,2000,2000,dropped: tx_too_long
program,,103,103,dropped: blocked\x1b
`
	if got := r.tshark(nil, "-r "+r.file+captureFields+" -e frame.comment").Expect(0).Stdout(); got != want {
		t.Errorf("tshark read\n%swant\n%s", got, want)
	}

	for line, ports := range map[string]string{
		"-nnU -pi 1|len > 99": `"other"`, "-i 1 -i loop len > 99": `"other", "loop"`, "0 1|len > 99": `"loop", "other"`, "0,1 -f|len > 99": `"loop", "other"`,
	} {
		words, filter, _ := strings.Cut(line, "|")
		p := r.capture(nil, append(strings.Fields("-Q in -w "+r.file+" "+words), filter)...).Await("capturing on " + ports + "\n")
		other.loop(60, 100)
		p.Stop().Expect(0, "1 captured, 0 dropped\n")
	}
	r.capture(nil, "-w", r.file, "udp").Expect(1, `give "any"`)
	r.capture(nil, "-w", r.file, "0", "othre").Expect(1, `no port "othre"`, `1 "other"`)
	r.capture(nil, "-w", r.file, "othre", "port", "53").Expect(1, `no port "othre"`, `1 "other"`)
	r.capture(nil, "-w", r.file, "0", "port", "53", "and").Expect(2, "it ends where")
	r.capture(nil, "-w", r.file, "-i", "0", "-f", "udp", "port", "53").Expect(2, "in quotes")
	r.capture(nil, "-w", r.file, "-i", "0", "host example.invalid").Expect(2, "not looked up")
}

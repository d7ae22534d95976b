package mlx5_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// testpmdRun is DPDK's driver on two models, whose clocks are free-running and real-time.
type testpmdRun struct {
	*testing.T
	guest  *guest.Guest
	models [2]*mlx5model.Model
}

var testpmdRuns = []struct {
	name              string
	keys              [2]string
	options, commands string
	check             func(testpmdRun)
}{
	{
		"MultiPacket", [2]string{multiPacket, multiPacket + ",rx_vec_en=0,mprq_log_stride_size=8,mprq_log_stride_num=7"},
		"--forward-mode=macswap --rxd=1024 --enable-scatter --tx-offloads=0x8000", "", testpmdRun.checkStrides,
	},
	{"Compression", [2]string{"", ",rx_vec_en=0"}, "--forward-mode=io --rxq=2 --txq=2 --rss-udp --enable-hw-vlan-strip --enable-rx-cksum",
		"set verbose 1\n" + onBothPorts("flow create # ingress pattern eth / ipv4 / udp dst is 9 / end actions mark id 77 / rss types ipv4-udp end queues 0 1 end / end"),
		testpmdRun.checkCompression},
	{"LROAndTimestamps", [2]string{multiPacket}, "--forward-mode=io --enable-lro --enable-rx-timestamp --enable-scatter --max-lro-pkt-size=8000 " +
		"--max-pkt-len=9000 --tx-offloads=0x8000", "set verbose 1", testpmdRun.checkLROAndTimestamps},
	{"Tunnels", [2]string{}, "--forward-mode=csum --max-pkt-len=9000 --enable-scatter --tx-offloads=0x8000", "port stop all\n" +
		onBothPorts("csum set ip hw #\ncsum set tcp hw #\ncsum set udp hw #\ncsum set outer-ip hw #\ncsum parse-tunnel on #\ntunnel_tso set 1000 #\ncsum mac-swap off #") +
		"port start all", testpmdRun.checkTunnels},
}

func onBothPorts(commands string) string {
	return strings.ReplaceAll(commands, "#", "0") + "\n" + strings.ReplaceAll(commands, "#", "1") + "\n"
}

func TestDPDKFastPath(t *testing.T) {
	testenv.Program(t, "dpdk-testpmd", "dpdk-dev")
	models := [2]*mlx5model.Model{
		peerModelOf(t, mlx5model.Config{Profile: "cx5", MAC: netOwnMAC, Adjust: withClock(prm.CapOnlyFreeRunning, 156250)}),
		peerModelOf(t, mlx5model.Config{Profile: "cx6dx", MAC: netOwnMAC, Adjust: withClock(prm.CapOnlyRealTime, 1e6)}),
	}
	config := guest.Config{
		HostUsr: true, Hugepages: 96, Modules: []string{mlx5Core, "mlx5_ib", "ib_uverbs"}, Data: map[string][]byte{}, Timeout: 10 * time.Minute,
		KernelArgs: []string{"ipv6.disable=1"}, // or Linux sends frames of its own
	}
	script := "chmod 755 /\n"
	for _, run := range testpmdRuns {
		config.Data["/"+run.name] = []byte(run.commands + "\n")
		script += fmt.Sprintf("stdbuf -oL dpdk-testpmd --lcores=0@0,1@0 --in-memory --no-telemetry -m 128 -a %s -a %s -- "+
			"--total-num-mbufs=4096 --port-topology=loop --cmdline-file=/%s %s\n", pciproxy.Address(0)+run.keys[0], pciproxy.Address(1)+run.keys[1], run.name, run.options)
	}
	pciproxy.Attach(t, &config, models[0], models[1])
	g := guest.Start(t, config, script)
	for _, run := range testpmdRuns {
		g.Expect("Press enter to exit")
		t.Run(run.name, func(t *testing.T) { run.check(testpmdRun{t, g, models}) })
		g.Send("")
	}
	g.Wait()
}

// exchange has frames arrive, and returns the next n that are sent, and what testpmd prints of so many packets.
func (r testpmdRun) exchange(m *mlx5model.Model, n, printed int, frames ...[]byte) (sent [][]byte, lines []string) {
	r.Helper()
	before := len(r.guest.Output())
	m.InjectTogether(frames...)
	for deadline := time.Now().Add(time.Minute); len(sent) < n || len(lines) < printed; time.Sleep(10 * time.Millisecond) {
		sent, lines = append(sent, m.Sent()...), regexp.MustCompile(`src=.*\n +ol_flags:.*\n`).FindAllString(r.guest.Output()[before:], -1)
		if time.Now().After(deadline) {
			r.Fatalf("%d of %d frames came back, and %d were printed\n%s", len(sent), n, len(lines), r.guest.Output())
		}
	}
	return sent, lines
}

func (r testpmdRun) checkStrides() {
	for i, m := range r.models {
		checkMACSwap(r.T, r.guest, m, 1514)
		if u := m.Usage(); u.Strided < 3000 || u.Compressed == 0 {
			r.Errorf("adapter %d did %+v", i, u)
		}
	}
}

func (r testpmdRun) checkCompression() {
	for _, m := range r.models {
		hasher, err := packet.NewHasher(dpdkRSSKey, packet.HashAll)
		testenv.Must(r, err)
		var frames [][]byte
		for i := range 60 {
			frames = append(frames, netTagged(netFlow{udp: true, port: uint16(i), payload: 100 + i}.frame(), mbuf.VLAN{TPID: 0x8100, TCI: uint16(1 + i/40)}))
		}
		before := m.Usage().Compressed
		_, lines := r.exchange(m, len(frames), len(frames), frames...)
		for i, frame := range frames {
			hash, _ := hasher.Frame(frame)
			at := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, fmt.Sprintf("length=%d ", len(frame)-4)) })
			wantInOutput(r.T, lines[max(at, 0)], fmt.Sprintf("RSS hash=%#x ", hash), fmt.Sprintf("VLAN tci=%#x", 1+i/40), "ID=0x4d", "L4_CKSUM_GOOD")
		}
		if n := m.Usage().Compressed - before; n < 50 {
			r.Errorf("only %d completions were compressed", n)
		}
	}
}

// dpdkRSSKey is net_mlx5's default.
var dpdkRSSKey = []byte("\x2c\xc6\x81\xd1\x5b\xdb\xf4\xf7\xfc\xa2\x83\x19\xdb\x1a\x3e\x94\x6b\x9e\x38\xd9" +
	"\x2c\x9c\x03\xd1\xad\x99\x44\xa7\xd9\x56\x3d\x59\x06\x3c\x25\xf3\xfc\x1f\xdc\x2a")

// DPDK mends a merged packet's headers, and forwards it whole. It gives a free-running
// clock's ticks as they are.
func (r testpmdRun) checkLROAndTimestamps() {
	for i, m := range r.models {
		var stamps []float64
		var starts, ends []time.Time
		for _, f := range []netFlow{{}, {ipv6: true}} {
			time.Sleep(time.Second) // so that a real-time clock's seconds change
			starts = append(starts, time.Now())
			sent, lines := r.exchange(m, 1, 1, f.stream(1400, 1400, 1400, 301)...)
			ends = append(ends, time.Now())
			(&netRig{T: r.T}).expectFrames(sent[:1], f.stream(4501)...)
			wantInOutput(r.T, lines[0], "RX_LRO")
			_, after, _ := strings.Cut(lines[0], "timestamp ")
			stamp, err := strconv.ParseFloat(strings.Fields(after + " none")[0], 64)
			testenv.Must(r, err)
			stamps = append(stamps, stamp*[]float64{6.4, 1}[i])
		}
		if apart := time.Duration(stamps[1] - stamps[0]); apart < starts[1].Sub(ends[0]) || apart > ends[1].Sub(starts[0]) {
			r.Errorf("adapter %d stamped packets %v apart that were sent %v apart", i, apart, starts[1].Sub(starts[0]))
		}
	}
}

func (r testpmdRun) checkTunnels() {
	for i, n := range []netTunnel{vxlan, gre} {
		m := r.models[i]
		for _, f := range []netFlow{{}, {ipv6: true}, {udp: true, payload: 200}} {
			inner, start, offset := f.build()
			want := [][]byte{n.wrap(inner, 0)}
			if !f.udp {
				inner, want = f.stream(2500)[0], n.wrapAll(f.stream(1000, 1000, 500))
			}
			inner[start+offset]++
			sent, _ := r.exchange(m, len(want), 0, n.wrap(inner, 0))
			(&netRig{T: r.T}).expectFrames(sent, want...)
		}
		if u := m.Usage(); u.Tunnelled != 7 || u.TunnelCut != 6 {
			r.Errorf("adapter %d did %+v", i, u)
		}
	}
}

package mlx5_test

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/keywrap"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/frontend"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/pmd/vdpa"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// This file runs in the guest. Each job is done by DPDK, through testdata/dpdk_jobs.c,
// and by us, and both must get the results of a reference.

const (
	jobDepth  = 64
	jobRoom   = 2048
	jobKeyTag = "\x01\x02\x03\x04\x05\x06\x07\x08"
)

// The sides of a comparison.
const (
	byDPDK = "DPDK"
	byUs   = "gopmd"
)

var dpdkJobs = []uverbsCheck{
	{"xts", func(g *uverbsGuest) { g.cryptoJob(cryptodev.AESXTS, 64, 0) }},
	{"wrapped", func(g *uverbsGuest) { g.cryptoJob(cryptodev.AESXTS, 32, 1) }},
	{"gcm", func(g *uverbsGuest) { g.cryptoJob(cryptodev.AESGCM, 16, 0) }},
	{"regex", (*uverbsGuest).regexJob},
	{"vdpa", (*uverbsGuest).vdpaJob},
	{"eth", (*uverbsGuest).ethJob},
}

func jobBytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i*7 + 1)
	}
	return b
}

// record has the host note what the models are asked while work runs. work returns
// its results, and a function that closes the device.
func (g *uverbsGuest) record(side string, want []string, work func() (results []string, finish func())) {
	askModel[bool](g, "begin")
	got, finish := work()
	askModel[bool](g, "keys")
	finish()
	askModel[bool](g, "end "+side+" "+g.Name()[strings.LastIndex(g.Name(), "/")+1:])
	if len(want) == 0 || strings.Join(got, "\n") != strings.Join(want, "\n") {
		g.Errorf("%s got\n%.80q, not\n%.80q", side, got, want)
	}
}

// dpdk runs the C program until it has done its job.
func (g *uverbsGuest) dpdk(device string, job ...string) (results []string, finish func()) {
	cmd := exec.CommandContext(g.Context(), "dpdk_jobs", append([]string{"-l0", "--in-memory", "--no-telemetry", "--log-level=*:warning", "-m16", "-a", device, "--"}, job...)...)
	cmd.Stderr = os.Stdout
	in, inErr := cmd.StdinPipe()
	out, err := cmd.StdoutPipe()
	g.must(inErr, err, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		switch result, ok := strings.CutPrefix(lines.Text(), "= "); {
		case !ok:
			g.Log(result)
		case result != "done":
			results = append(results, result)
		default:
			return results, func() { g.must(in.Close(), cmd.Wait()) }
		}
	}
	g.Fatal("DPDK did not finish:", cmd.Wait())
	return nil, nil
}

func (g *uverbsGuest) jobPool() *mbuf.Pool {
	pool, err := mbuf.NewPool(g.rt.Memory(), mbuf.PoolConfig{Size: 2048, DataRoom: jobRoom})
	g.keep(pool, err)
	return pool
}

func (g *uverbsGuest) closing(device io.Closer) func() { return func() { g.must(device.Close()) } }

// cryptoJob uses the model with that number, of which the second takes wrapped keys.
func (g *uverbsGuest) cryptoJob(algorithm cryptodev.Algorithm, keySize, model int) {
	config := cryptodev.SessionConfig{Algorithm: algorithm, Key: pooltest.Noise(1, keySize)}
	cache := pooltest.Cache(g, g.jobPool())
	want, _ := g.crypt("crypto_soft", config, cache)
	name, job := pciproxy.Address(model)+",class=crypto,algo=1", "gcm"
	if algorithm == cryptodev.AESXTS {
		name, job = fmt.Sprintf("%s,class=crypto,algo=0,keytag=%#x", pciproxy.Address(model), jobKeyTag), "xts"
	}
	if model == 1 {
		credential, err := keywrap.Wrap(mlx5model.ImportKEK(), mlx5model.Credential())
		g.must(err, os.WriteFile("/wcs", []byte(hex.EncodeToString(credential)), 0o600))
		config.Key, err = keywrap.Wrap(mlx5model.ImportKEK(), append(config.Key, jobKeyTag...))
		g.must(err)
		name, config.Wrapped = name+",wcs_file=/wcs", true
	}
	g.record(byDPDK, want, func() ([]string, func()) { return g.dpdk(name, job, hex.EncodeToString(config.Key)) })
	g.record(byUs, want, func() ([]string, func()) { return g.crypt(name, config, cache) })
}

func (g *uverbsGuest) crypt(name string, config cryptodev.SessionConfig, cache *mbuf.Cache) (results []string, finish func()) {
	device, err := cryptodev.Open(g.rt, name, cryptodev.Config{Queues: 1, Depth: jobDepth})
	g.must(err)
	qp, err := device.Lease(0)
	g.must(err)
	defer qp.Release()
	for turn, size := range []int{512, 4096, 4096} {
		op, tagSize := &cryptodev.Op{Src: pooltest.Packet(g, cache, jobBytes(size)), Length: size, IV: [16]byte(jobBytes(16))}, 0
		if config.Algorithm == cryptodev.AESGCM {
			op.AAD, tagSize = jobBytes(20), 16
		} else {
			config.DataUnit = size
		}
		for _, config.Decrypt = range []bool{false, true} {
			op.Session, err = device.NewSession(config)
			g.must(err)
			if turn == 2 {
				op.Dst = pooltest.Packet(g, cache, jobBytes(size))
			}
			burst := []*cryptodev.Op{op}
			qp.Enqueue(burst)
			testenv.Eventually(g, "the operation", func() bool { return qp.Dequeue(burst) == 1 })
			if turn == 2 {
				cache.Free(op.Src)
				op.Src, op.Dst = op.Dst, mbuf.Buf{}
			}
			if op.Status != cryptodev.OK {
				g.Errorf("%s: %v", name, op.Status)
			}
			results = append(results, fmt.Sprintf("%x%x", pooltest.Bytes(op.Src), op.Tag[:tagSize]))
		}
		cache.Free(op.Src)
	}
	return results, g.closing(device)
}

func (g *uverbsGuest) regexJob() {
	// The second rule matches across the segments, and the third is in no chosen group.
	rules := []regexdev.Rule{{ID: 7, Pattern: `\x01\x08\x0f`}, {ID: 8, Group: 4, Pattern: `\xfa\x01`}, {ID: 9, Group: 5, Pattern: `\x08`}}
	database, err := mlx5sim.CompileRules(rules)
	g.must(err)
	name, cache := g.address+",class=regex", pooltest.Cache(g, g.jobPool())
	want, _ := g.scan("regex_soft", regexdev.RuleSet{Rules: rules}, cache)
	g.record(byDPDK, want, func() ([]string, func()) { return g.dpdk(name, "regex", hex.EncodeToString(database)) })
	g.record(byUs, want, func() ([]string, func()) { return g.scan(name, regexdev.RuleSet{Compiled: database}, cache) })
}

func (g *uverbsGuest) scan(name string, rules regexdev.RuleSet, cache *mbuf.Cache) (results []string, finish func()) {
	device, err := regexdev.Open(g.rt, name, regexdev.Config{RuleSet: rules, Queues: 1, Depth: jobDepth, MaxMatches: 254})
	g.must(err)
	qp, err := device.Lease(0)
	g.must(err)
	defer qp.Release()
	for _, size := range []int{512, 4096} {
		burst := []*regexdev.Op{{Src: pooltest.Packet(g, cache, jobBytes(size)), Groups: [4]uint16{1, 2, 3, 4}}}
		qp.Enqueue(burst)
		testenv.Eventually(g, "the scan", func() bool { return qp.Dequeue(burst) == 1 })
		for _, m := range burst[0].Matches {
			results = append(results, fmt.Sprint(m.Rule, m.Start, m.Length))
		}
		cache.Free(burst[0].Src)
	}
	return results, g.closing(device)
}

// jobFrames returns broadcasts, which the model sends back.
func jobFrames(sizes ...int) (frames [][]byte, inHex []string) {
	for _, size := range sizes {
		frame := jobBytes(size)
		copy(frame, bytes.Repeat([]byte{0xff}, 6))
		frames, inHex = append(frames, frame), append(inHex, hex.EncodeToString(frame))
	}
	return frames, inHex
}

func (g *uverbsGuest) vdpaJob() {
	var sizes []int
	for i := range 2*frontend.RingSize + 1 { // which takes the event queues round
		sizes = append(sizes, 60+11*i)
	}
	frames, want := jobFrames(sizes...)
	name := g.address + ",class=vdpa"
	g.record(byDPDK, want, func() ([]string, func()) {
		_, finish := g.dpdk(name, "vdpa", "/theirs")
		return g.playGuest("/theirs", frames, finish)
	})
	g.record(byUs, want, func() ([]string, func()) {
		device, err := vdpa.Open(g.rt, name+",host_notifier=1", vdpa.Config{Socket: "/ours"})
		g.must(err)
		return g.playGuest("/ours", frames, g.closing(device))
	})
}

// playGuest kicks for the first frame, and rings the doorbell itself for the rest.
// The last needs the dirty log.
func (g *uverbsGuest) playGuest(socket string, frames [][]byte, closeDevice func()) (results []string, finish func()) {
	vm, err := frontend.Connect(socket)
	g.keep(vm, err)
	for i, frame := range frames {
		last := i == len(frames)-1
		if last {
			g.must(vm.StartLog())
		}
		vm.Interrupted(frontend.Rx)
		for _, ring := range []int{frontend.Rx, frontend.Tx} {
			vm.Offer(ring, frame)
			if i == 0 { // DPDK offers the notifier only after a kick
				_, err := vm.TakeNotifier()
				g.must(err)
			}
		}
		testenv.Eventually(g, "the frame", func() bool { return vm.Idle(frontend.Tx) && vm.Idle(frontend.Rx) })
		testenv.Eventually(g, "its interrupt", func() bool { return vm.Interrupted(frontend.Rx) })
		got, logged := vm.Received()
		if results = append(results, hex.EncodeToString(got)); logged != last {
			g.Errorf("frame %d is in the dirty log: %t", i, logged)
		}
	}
	return results, func() {
		g.must(vm.Stop(), vm.Close())
		closeDevice()
	}
}

func (g *uverbsGuest) ethJob() {
	frames, want := jobFrames(60, 1500)
	pool := g.jobPool()
	cache := pooltest.Cache(g, pool)
	g.record(byDPDK, want, func() ([]string, func()) { return g.dpdk(g.address, "eth") })
	g.record(byUs, want, func() (results []string, finish func()) {
		port, err := ethdev.Open(g.rt, g.address, ethdev.Config{Pool: pool, Queues: 2, Depth: 256})
		g.must(err)
		rx, rxErr := port.LeaseRx(0, cache)
		tx, err := port.LeaseTx(0, cache)
		g.must(rxErr, err)
		defer rx.Release()
		defer tx.Release()
		for _, frame := range frames {
			burst := []mbuf.Buf{pooltest.Packet(g, cache, frame)}
			tx.SendOrDrop(burst)
			testenv.Eventually(g, "the frame", func() bool { return rx.Receive(burst) == 1 })
			results = append(results, hex.EncodeToString(pooltest.Bytes(burst[0])))
			cache.Free(burst[0])
		}
		return results, g.closing(port)
	})
}

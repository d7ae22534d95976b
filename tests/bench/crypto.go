package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/crypto/mlx5crypto"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	"github.com/gopmd/gopmd/sim"
	_ "github.com/gopmd/gopmd/sim/mlx5sim"
)

// Both sides encrypt in place with AES-128-GCM, 16 bytes of AAD and a 16-byte
// tag, going round a pool of this many buffers.
const (
	cryptoBuffers = 2048
	cryptoOps     = 1 << 20 // for each size
)

var cryptoSizes = []int{64, 1420}

func init() {
	for i, driver := range []string{"crypto_openssl", "crypto_aesni_gcm"} {
		s := suite{name: driver, order: 70 + i, ours: cryptoSoft, reference: cryptoPerf(driver)}
		for _, size := range cryptoSizes {
			s.rows = append(s.rows, row{title: fmt.Sprintf("software AES-128-GCM, %d bytes", size), unit: "Mops", against: "DPDK " + driver, wanted: "1.0x"})
		}
		register(s)
	}
	register(suite{name: "crypto_mlx5", order: 72, ours: cryptoCost(true), reference: cryptoCost(false), rows: []row{
		{title: "crypto_mlx5 AES-XTS, 512 bytes, the model's time left out", unit: "ns/op", lowerIsBetter: true, against: "crypto_soft"},
		{title: "crypto_mlx5 AES-GCM, 1420 bytes, the model's time left out", unit: "ns/op", lowerIsBetter: true, against: "crypto_soft"},
	}})
}

// cryptoRig is a device with a session and an operation for each buffer, on a worker.
func cryptoRig(config eal.Config, session cryptodev.SessionConfig, run func(*cryptodev.QueuePair, []*cryptodev.Op) error) (err error) {
	rt, err := eal.Init(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: cryptoBuffers})
	if err != nil {
		return err
	}
	device, err := cryptodev.Open(rt, rt.Config().Devices[0], cryptodev.Config{})
	if err != nil {
		return err
	}
	s, err := device.NewSession(session)
	if err != nil {
		return err
	}
	return rt.Run(context.Background(), func(w *eal.Worker) error {
		cache, bufs := w.Cache(pool), make([]mbuf.Buf, cryptoBuffers)
		bufs = bufs[:cache.AllocPackets(bufs, mbuf.NoPort, pool.DataRoom())]
		w.Defer(func() { cache.Free(bufs...) })
		qp, err := device.QueuePair(w)
		if err != nil {
			return err
		}
		var ops []*cryptodev.Op
		for _, b := range bufs {
			op := &cryptodev.Op{Session: s, Src: b}
			if session.Algorithm == cryptodev.AESGCM {
				op.AAD = make([]byte, 16)
			}
			ops = append(ops, op)
		}
		if err := run(qp, ops); err != nil {
			return err
		}
		if stats := device.Stats(); stats.AuthFailed+stats.Invalid+stats.DeviceErrors > 0 || stats.Dequeued != stats.Enqueued {
			return fmt.Errorf("operations failed: %+v", stats)
		}
		return nil
	})
}

// cryptoBurst prepares the burst that follows so many operations.
func cryptoBurst(l *lab, ops []*cryptodev.Op, done, size int) []*cryptodev.Op {
	ops = ops[done%len(ops):]
	ops = ops[:min(l.burst, len(ops))]
	for i, op := range ops {
		op.Length = size
		op.SetTweak(uint64(done + i)) // as good a nonce
	}
	return ops
}

func cryptoSoft(l *lab) (rates []float64, err error) {
	config := eal.Config{CPUs: l.cpus[1:], Devices: []string{"crypto_soft"}}
	session := cryptodev.SessionConfig{Algorithm: cryptodev.AESGCM, Key: make([]byte, 16)}
	err = cryptoRig(config, session, func(qp *cryptodev.QueuePair, ops []*cryptodev.Op) error {
		finished := make([]*cryptodev.Op, l.burst)
		for _, size := range cryptoSizes {
			start, done := time.Now(), 0
			for done < cryptoOps {
				qp.Enqueue(cryptoBurst(l, ops, done, size))
				done += qp.Dequeue(finished)
			}
			rates = append(rates, float64(done)/time.Since(start).Seconds()/1e6)
		}
		return nil
	})
	return rates, err
}

// cryptoCost returns the nanoseconds that Enqueue and Dequeue take for an
// operation, the reading of the clock included. A model runs between the two.
func cryptoCost(offloaded bool) measure {
	return func(l *lab) (costs []float64, err error) {
		for _, work := range []struct {
			cryptodev.Algorithm
			size int
		}{{cryptodev.AESXTS, 512}, {cryptodev.AESGCM, 1420}} {
			host := sim.New(sim.Config{})
			config := eal.Config{CPUs: l.cpus[1:], Devices: []string{"crypto_soft"}}
			if offloaded {
				config.Devices, config.Host, config.Sim = nil, host, []string{"mlx5,profile=bf3"}
			}
			err := cryptoRig(config, cryptodev.SessionConfig{Algorithm: work.Algorithm, Key: make([]byte, 32)}, func(qp *cryptodev.QueuePair, ops []*cryptodev.Op) error {
				costs = append(costs, cryptoTurns(l, qp, ops, work.size, host.Devices()))
				return nil
			})
			if err = errors.Join(err, host.Close()); err != nil {
				return nil, err
			}
		}
		return costs, nil
	}
}

func cryptoTurns(l *lab, qp *cryptodev.QueuePair, ops []*cryptodev.Op, size int, models []*sim.Device) float64 {
	for _, model := range models {
		model.SetManual(true)
		defer model.SetManual(false)
	}
	var spent time.Duration
	finished, done := make([]*cryptodev.Op, l.burst), 0
	for begin := time.Now(); done < cryptoOps/8; {
		burst := cryptoBurst(l, ops, done, size)
		start := time.Since(begin)
		qp.Enqueue(burst)
		spent += time.Since(begin) - start
		for _, model := range models {
			for model.Step() {
			}
		}
		start = time.Since(begin)
		for qp.InFlight() > 0 {
			done += qp.Dequeue(finished)
			if len(models) > 0 && qp.InFlight() > 0 {
				models[0].Step()
			}
		}
		spent += time.Since(begin) - start
	}
	return float64(spent) / float64(done)
}

// cryptoPerfRow is a line of dpdk-test-crypto-perf's table, up to its Mops.
var cryptoPerfRow = regexp.MustCompile(`(?m)^(?:\d+,){7}([\d.]+),`)

func cryptoPerf(driver string) measure {
	return func(l *lab) (rates []float64, err error) {
		output, err := exec.Command(cmp.Or(os.Getenv("GOPMD_CRYPTO_PERF"), "dpdk-test-crypto-perf"),
			fmt.Sprintf("--lcores=0@%d,1@%d", l.cpus[0], l.cpus[1]), "--in-memory", "--no-pci", "--no-telemetry", "-m", "128", "--vdev", driver, "--",
			"--devtype", driver, "--ptest", "throughput", "--optype", "aead", "--aead-algo", "aes-gcm", "--aead-op", "encrypt",
			"--aead-key-sz", "16", "--aead-iv-sz", "12", "--aead-aad-sz", "16", "--digest-sz", "16", "--silent", "--csv-friendly",
			fmt.Sprint("--pool-sz=", cryptoBuffers), "--desc-nb=256", fmt.Sprint("--total-ops=", cryptoOps), fmt.Sprint("--burst-sz=", l.burst),
			fmt.Sprintf("--buffer-sz=%d,%d", cryptoSizes[0], cryptoSizes[1])).CombinedOutput()
		for _, match := range cryptoPerfRow.FindAllSubmatch(output, -1) {
			rate, _ := strconv.ParseFloat(string(match[1]), 64)
			rates = append(rates, rate)
		}
		if err != nil || len(rates) != len(cryptoSizes) {
			return nil, fmt.Errorf("dpdk-test-crypto-perf, from the package dpdk-dev: %w\n%s", cmp.Or(err, errors.New("no figures")), output)
		}
		return rates, nil
	}
}

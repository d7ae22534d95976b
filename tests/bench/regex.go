package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/regextest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

func init() {
	title := fmt.Sprintf("software regex, %d mixed rules, %d-byte packets", regexRules, regexPacketSize)
	register(suite{
		name: "regex", order: 80,
		rows: []row{{title: title, unit: "MB/s", against: "a loop over Go's regexp", wanted: "50x"}},
		ours: single(regexSoft), reference: single(regexLoop),
	}, suite{
		name: "regex-hyperscan", order: 81,
		rows: []row{{title: title, unit: "MB/s", against: "Hyperscan"}},
		ours: single(regexSoft), reference: single(regexHyperscan),
	}, suite{
		name: "regex-mlx5", order: 82,
		rows: []row{{title: "regex_mlx5, the model's time left out (less is better)", unit: "ns/op", against: "the same in three segments"}},
		ours: regexDriverCost(regexPacketSize), reference: regexDriverCost(regexPacketSize / 3),
	})
}

// regexRig runs work on a worker, with an operation for each packet of the load.
// One round has warmed the device up, and left its matches in them.
func regexRig(config eal.Config, dataRoom int, work func(*regexdev.QueuePair, []*regexdev.Op) error) (err error) {
	load, err := loadRegexWork()
	if err != nil {
		return err
	}
	rules := regexdev.RuleSet{Rules: load.rules}
	if config.Sim != nil {
		if rules.Compiled, err = mlx5sim.CompileRules(load.rules); err != nil {
			return err
		}
	}
	rt, err := eal.Init(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 4 * regexPackets, DataRoom: dataRoom})
	if err != nil {
		return err
	}
	device, err := regexdev.Open(rt, rt.Config().Devices[0], regexdev.Config{RuleSet: rules, Depth: regexPackets})
	if err != nil {
		return err
	}
	return rt.Run(context.Background(), func(w *eal.Worker) error {
		var ops []*regexdev.Op
		for _, packet := range load.packets {
			b, _ := w.Cache(pool).Alloc()
			w.Defer(func() { mbuf.Free(b) })
			if b.IsZero() || !w.Cache(pool).Write(b, packet) {
				return errors.New("the pool is too small")
			}
			ops = append(ops, &regexdev.Op{Src: b})
		}
		qp, err := device.QueuePair(w)
		if err != nil {
			return err
		}
		qp.Enqueue(ops)
		for back := slices.Clone(ops); qp.InFlight() > 0; {
			qp.Dequeue(back)
		}
		if err := work(qp, ops); err != nil {
			return err
		}
		if s := device.Stats(); s.Bytes != s.Enqueued*regexPacketSize || s.Overflows > 0 {
			return fmt.Errorf("operations failed: %+v", s)
		}
		return nil
	})
}

func (l *lab) softRegexDevice() eal.Config {
	return eal.Config{CPUs: l.cpus[1:], Devices: []string{"regex_soft"}}
}

// regexRate repeats a round over so many packets, and returns MB/s.
func (l *lab) regexRate(packets int, round func()) float64 {
	start, rounds := time.Now(), 0
	for ; time.Since(start) < time.Duration(l.seconds)*time.Second; rounds++ {
		round()
	}
	return float64(rounds) * float64(packets*regexPacketSize) / time.Since(start).Seconds() / 1e6
}

func regexSoft(l *lab) (rate float64, err error) {
	err = regexRig(l.softRegexDevice(), regexPacketSize, func(qp *regexdev.QueuePair, ops []*regexdev.Op) error {
		back := slices.Clone(ops)
		rate = l.regexRate(len(ops), func() {
			for burst := range slices.Chunk(ops, l.burst) {
				qp.Enqueue(burst)
				qp.Dequeue(back)
			}
		})
		return nil
	})
	return rate, err
}

// regexLoop is too slow for all the packets, so it takes the first few, which
// have the same mix. Its matches must be the driver's.
func regexLoop(l *lab) (rate float64, err error) {
	const sample = 16
	err = regexRig(l.softRegexDevice(), regexPacketSize, func(_ *regexdev.QueuePair, ops []*regexdev.Op) (err error) {
		load, _ := loadRegexWork()
		reference := regextest.NewReference(load.rules)
		rate = l.regexRate(sample, func() {
			for i, op := range ops[:sample] {
				if want := reference.Scan(load.packets[i], [4]uint16{1}); !slices.Equal(op.Matches, want) {
					err = fmt.Errorf("packet %d: the driver found %v, and regexp %v", i, op.Matches, want)
				}
			}
		})
		return err
	})
	return rate, err
}

// regexHyperscan counts matches another way, but must find as many rules in the
// packets as the driver does.
func regexHyperscan(l *lab) (rate float64, err error) {
	pairs := map[[2]uint32]bool{}
	err = regexRig(l.softRegexDevice(), regexPacketSize, func(_ *regexdev.QueuePair, ops []*regexdev.Op) error {
		for i, op := range ops {
			for _, m := range op.Matches {
				pairs[[2]uint32{uint32(i), m.Rule}] = true
			}
		}
		return nil
	})
	load, _ := loadRegexWork()
	program, rules, packets := filepath.Join(l.dir, "hyperscan"), filepath.Join(l.dir, "rules"), filepath.Join(l.dir, "packets")
	if err := errors.Join(err, os.WriteFile(rules, load.file, 0o600), os.WriteFile(packets, bytes.Join(load.packets, nil), 0o600)); err != nil {
		return 0, err
	}
	source := filepath.Join(testenv.ModuleRoot(), "tests", "bench", "testdata", "hyperscan.c")
	if output, err := exec.Command("cc", "-O2", "-o", program, source, "-lhs").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building with the packages gcc and libhyperscan-dev: %w\n%s", err, output)
	}
	output, err := exec.Command("taskset", "-c", fmt.Sprint(l.cpus[1]), program, rules, packets, fmt.Sprint(regexPacketSize), fmt.Sprint(l.seconds)).CombinedOutput()
	var found int
	if err == nil {
		_, err = fmt.Sscan(string(output), &found, &rate)
	}
	if err == nil && found != len(pairs) {
		err = fmt.Errorf("%d pairs of a packet and a rule match, and %d in the driver", found, len(pairs))
	}
	if err != nil {
		return 0, fmt.Errorf("hyperscan: %w\n%s", err, output)
	}
	return rate, nil
}

// regexDriverCost takes turns with the model, on one CPU, and times only its own.
func regexDriverCost(dataRoom int) measure {
	return single(func(l *lab) (nanoseconds float64, err error) {
		host := sim.New(sim.Config{})
		defer func() { err = errors.Join(err, host.Close()) }()
		config := eal.Config{CPUs: l.cpus[1:], Host: host, Sim: []string{"mlx5,profile=bf3"}}
		err = regexRig(config, dataRoom, func(qp *regexdev.QueuePair, ops []*regexdev.Op) error {
			model, back := host.Devices()[0], make([]*regexdev.Op, l.burst)
			model.SetManual(true)
			defer model.SetManual(false)
			var spent time.Duration
			var done int
			l.regexRate(len(ops), func() {
				start := time.Now()
				for burst := range slices.Chunk(ops, l.burst) {
					qp.Enqueue(burst)
				}
				spent += time.Since(start)
				for model.Step() {
				}
				start = time.Now()
				for n := 1; n > 0; done += n {
					n = qp.Dequeue(back)
				}
				spent += time.Since(start)
			})
			nanoseconds = float64(spent) / float64(done)
			return nil
		})
		return nanoseconds, err
	})
}

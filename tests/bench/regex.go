package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// regexRun is the length of a run. It is short, as one core's rate is steady.
const regexRun = 400 * time.Millisecond

func init() {
	register(
		regexSuite("regex-mixed", 80, "mixed rules", "", mixedShapes),
		regexSuite("regex-classes", 81, "rules with no literal of three bytes", "0.33x", classShapes),
		regexSuite("regex-gaps", 82, "rules like ab.*cd that match often", "0.33x", gapShapes),
		suite{
			name: "regex-mlx5", order: 83,
			rows: []row{{title: "regex_mlx5, the model's time left out", unit: "ns/op", against: "the same in three segments", lowerIsBetter: true}},
			ours: regexDriverCost(regexPacketSize), reference: regexDriverCost(regexPacketSize / 3),
		})
}

// regexSuite compares the software driver with Hyperscan.
func regexSuite(name string, order int, rules, wanted string, shapes []regexShape) suite {
	var load regexLoad
	title := fmt.Sprintf("software regex, %d %s, %d-byte packets", regexRules, rules, regexPacketSize)
	return suite{
		name: name, order: order,
		rows: []row{{title: title, unit: "MB/s", against: "Hyperscan", wanted: wanted}},
		prepare: func(l *lab) (err error) {
			if load, err = newRegexLoad(shapes); err != nil {
				return err
			}
			return load.prepareHyperscan(l)
		},
		ours:      single(func(l *lab) (float64, error) { return load.softRate(l) }),
		reference: single(hyperscanRate),
	}
}

// run calls work on a worker, with an operation for each packet of the load.
// One round has warmed the device up, and left its matches in them.
func (load regexLoad) run(config eal.Config, dataRoom int, work func(*regexdev.QueuePair, []*regexdev.Op) error) (err error) {
	rules := regexdev.RuleSet{Rules: load.rules}
	maxMatches := 4096 // Hyperscan reports them all
	if config.Sim != nil {
		maxMatches = 0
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
	device, err := regexdev.Open(rt, rt.Config().Devices[0], regexdev.Config{RuleSet: rules, Depth: regexPackets, MaxMatches: maxMatches})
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
func regexRate(packets int, round func()) float64 {
	start, rounds := time.Now(), 0
	for ; time.Since(start) < regexRun; rounds++ {
		round()
	}
	return float64(rounds) * float64(packets*regexPacketSize) / time.Since(start).Seconds() / 1e6
}

func (load regexLoad) softRate(l *lab) (rate float64, err error) {
	err = load.run(l.softRegexDevice(), regexPacketSize, func(qp *regexdev.QueuePair, ops []*regexdev.Op) error {
		back := slices.Clone(ops)
		rate = regexRate(len(ops), func() {
			for burst := range slices.Chunk(ops, l.burst) {
				qp.Enqueue(burst)
				qp.Dequeue(back)
			}
		})
		return nil
	})
	return rate, err
}

// prepareHyperscan compiles the rules for hyperscanRate. Hyperscan reports every
// end of a match, and so more matches than the driver, but it must find the same
// rules in each packet, with the same first start.
func (load regexLoad) prepareHyperscan(l *lab) error {
	source := filepath.Join(testenv.ModuleRoot(), "tests", "bench", "testdata", "hyperscan.c")
	if output, err := exec.Command("cc", "-O2", "-o", filepath.Join(l.dir, "hyperscan"), source, "-lhs").CombinedOutput(); err != nil {
		return fmt.Errorf("building with the packages gcc and libhyperscan-dev: %w\n%s", err, output)
	}
	err := errors.Join(os.WriteFile(filepath.Join(l.dir, "rules"), load.file, 0o600),
		os.WriteFile(filepath.Join(l.dir, "packets"), bytes.Join(load.packets, nil), 0o600))
	if err != nil {
		return err
	}
	theirs, err := hyperscan(l, "0")
	if err != nil {
		return err
	}
	return load.run(l.softRegexDevice(), regexPacketSize, func(_ *regexdev.QueuePair, ops []*regexdev.Op) error {
		var ours []byte
		for i, op := range ops {
			slices.SortStableFunc(op.Matches, func(a, b regexdev.Match) int { return cmp.Compare(a.Rule, b.Rule) })
			for _, m := range slices.CompactFunc(op.Matches, func(a, b regexdev.Match) bool { return a.Rule == b.Rule }) {
				ours = fmt.Appendln(ours, i, m.Rule, m.Start)
			}
		}
		if len(ours) == 0 || !bytes.Equal(ours, theirs) {
			return fmt.Errorf("the driver's %d matches are not Hyperscan's %d", bytes.Count(ours, []byte("\n")), bytes.Count(theirs, []byte("\n")))
		}
		return nil
	})
}

func hyperscanRate(l *lab) (rate float64, err error) {
	output, err := hyperscan(l, fmt.Sprint(regexRun.Seconds()))
	if err == nil {
		_, err = fmt.Sscan(string(output), &rate)
	}
	return rate, err
}

func hyperscan(l *lab, seconds string) ([]byte, error) {
	command := exec.Command("taskset", "-c", fmt.Sprint(l.cpus[1]), "./hyperscan", fmt.Sprint(regexPacketSize), seconds)
	command.Dir = l.dir
	output, err := command.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("hyperscan: %w\n%s", err, output)
	}
	return output, nil
}

// regexDriverCost takes turns with the model, on one CPU, and times only its own.
func regexDriverCost(dataRoom int) measure {
	return single(func(l *lab) (nanoseconds float64, err error) {
		load, err := newRegexLoad(mixedShapes)
		if err != nil {
			return 0, err
		}
		host := sim.New(sim.Config{})
		defer func() { err = errors.Join(err, host.Close()) }()
		config := eal.Config{CPUs: l.cpus[1:], Host: host, Sim: []string{"mlx5,profile=bf3"}}
		err = load.run(config, dataRoom, func(qp *regexdev.QueuePair, ops []*regexdev.Op) error {
			model, back := host.Devices()[0], make([]*regexdev.Op, l.burst)
			model.SetManual(true)
			defer model.SetManual(false)
			var spent time.Duration
			var done int
			regexRate(len(ops), func() {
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

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// lab is what every suite runs in.
type lab struct {
	seconds, size, burst int
	window               time.Duration
	testpmd, dpdkTest    string
	cpus                 [2]int
	dir                  string // scratch
	gopmd                string // the tool, built from this checkout
}

func (l *lab) open() error {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		return err
	}
	cpus := rt.Config().CPUs
	if err := rt.Close(); err != nil || len(cpus) < 2 {
		return errors.Join(err, errors.New("two CPUs are needed"))
	}
	l.cpus = [2]int(cpus[len(cpus)-2:])
	if l.dir, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	l.gopmd = filepath.Join(l.dir, "gopmd")
	build := exec.Command("go", "build", "-o", l.gopmd, "./cmd/gopmd")
	build.Dir, build.Env = testenv.ModuleRoot(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		l.close()
		return fmt.Errorf("building gopmd: %w\n%s", err, output)
	}
	return nil
}

func (l *lab) close() { os.RemoveAll(l.dir) }

// length returns that of a forwarding run.
func (l *lab) length() time.Duration { return time.Duration(l.seconds) * time.Second }

const poolSize = 16384

// An end is one forwarding process, on one CPU, with one port.
type end struct {
	cpu  int
	vdev string
	mode string
	args []string // more forwarding options
	// telemetry, if set, is the runtime directory in which the end serves its counters.
	telemetry string
	// start, if set, starts the command, for example inside a network namespace.
	start func(*exec.Cmd) error
}

func (e end) options(l *lab) []string {
	return append([]string{"--forward-mode=" + e.mode, "--port-topology=loop", fmt.Sprint("--total-num-mbufs=", poolSize),
		fmt.Sprint("--burst=", l.burst), fmt.Sprint("--txpkts=", l.size)}, e.args...)
}

// openEngine readies an end in this process. The caller closes the runtime.
func openEngine(e end, p forward.PortConfig, config forward.Config) (*eal.Runtime, *forward.Engine, error) {
	rt, err := eal.Init(eal.Config{CPUs: []int{e.cpu}, Devices: []string{e.vdev}})
	if err != nil {
		return nil, nil, err
	}
	config.Mode = forward.Mode(e.mode)
	var engine *forward.Engine
	ports, err := forward.OpenPorts(rt, p, config)
	if err == nil {
		engine, err = forward.New(rt, ports, config)
	}
	if err != nil {
		return nil, nil, errors.Join(err, rt.Close())
	}
	return rt, engine, nil
}

type server interface {
	// serve forwards until stop is called.
	serve(l *lab, e end) (stop func(), err error)
}

// rate runs an end, and returns the Mpps that it receives, or with txonly sends. Every
// program's counter is read in the same way, through DPDK's telemetry protocol.
func (l *lab) rate(s server, e end) (mpps float64, err error) {
	if e.telemetry, err = os.MkdirTemp(l.dir, ""); err != nil {
		return 0, err
	}
	stop, err := s.serve(l, e)
	if err != nil {
		return 0, err
	}
	defer stop()
	if e.mode == "txonly" {
		return counterRate(e.telemetry, "opackets", l.window)
	}
	return counterRate(e.telemetry, "ipackets", l.window)
}

// roundTrip returns the Mpps that come back to a generator through a forwarder,
// which starts first.
func (l *lab) roundTrip(generator, forwarder server, generating, forwarding end) (float64, error) {
	generating.cpu, generating.mode = l.cpus[0], "flowgen"
	forwarding.cpu, forwarding.mode = l.cpus[1], "macswap"
	stop, err := forwarder.serve(l, forwarding)
	if err != nil {
		return 0, err
	}
	defer stop()
	return l.rate(generator, generating)
}

type dpdk struct{}

func (dpdk) serve(l *lab, e end) (func(), error) {
	if e.mode == "flowgen" { // testpmd takes an FCS off the length, in this mode alone
		e.args = append(slices.Clip(e.args), fmt.Sprint("--txpkts=", l.size+4))
	}
	p, err := testpmd.Start(testpmd.Options{
		Program: l.testpmd, CPU: e.cpu, Huge: true, EAL: []string{"--vdev", e.vdev}, Args: e.options(l), Telemetry: e.telemetry, Start: e.start,
	})
	return p.Kill, err
}

type gopmd struct{}

// startUp is ample for gopmd to open its port.
const startUp = 150 * time.Millisecond

func (gopmd) start(l *lab, e end, length time.Duration) (cmd *exec.Cmd, stdout, stderr *bytes.Buffer, err error) {
	cmd = exec.Command(l.gopmd, slices.Concat([]string{"fwd", "-l", fmt.Sprint(e.cpu), "--vdev", e.vdev, "--"},
		e.options(l), []string{"--json", fmt.Sprint("--duration=", length)})...)
	cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+cmp.Or(e.telemetry, l.dir))
	stdout, stderr = new(bytes.Buffer), new(bytes.Buffer)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if e.start != nil {
		return cmd, stdout, stderr, e.start(cmd)
	}
	return cmd, stdout, stderr, cmd.Start()
}

func (g gopmd) serve(l *lab, e end) (func(), error) {
	cmd, _, stderr, err := g.start(l, e, l.length()+2*time.Minute)
	if err != nil {
		return nil, err
	}
	time.Sleep(startUp)
	return func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have failed already
		if err := cmd.Wait(); err != nil {
			fmt.Fprintf(os.Stderr, "bench: the forwarder: %v\n%s", err, stderr)
		}
	}, nil
}

func (g gopmd) report(l *lab, e end, length time.Duration) (forward.Report, error) {
	cmd, stdout, stderr, err := g.start(l, e, length)
	if err == nil {
		err = cmd.Wait()
	}
	var report forward.Report
	if err == nil {
		err = json.Unmarshal(stdout.Bytes(), &report)
	}
	if err != nil {
		return report, fmt.Errorf("gopmd: %w\n%s", err, stderr)
	}
	return report, nil
}

func receivedMpps(r forward.Report) float64 { return float64(r.Ports[0].RxPackets) / r.Seconds / 1e6 }

package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

func init() {
	add := func(name, title, wanted string, size int, ours, theirs []string) {
		register(suite{
			name: name, order: 38, size: size, rows: []row{{title: title, unit: "Mpps", wanted: wanted}},
			ours: sendingOnNull(generator{}, ours), reference: sendingOnNull(dpdk{}, theirs),
		})
	}
	add("gen", "gopmd gen and txonly on a null port", "1.0x", 0, nil, nil)
	add("gen-1500", "gopmd gen and txonly on a null port, 1500 bytes", "1.0x", 1500, nil, nil)
	add("gen-flows", "gopmd gen and txonly on a null port, with 64 source ports", "1.0x", 0, []string{"--from-port=49152-49215"}, []string{"--txonly-multi-flow"})
}

// sendingOnNull gives testpmd the bursts of 64 that gopmd gen always has.
func sendingOnNull(p server, args []string) measure {
	return single(func(l *lab) (float64, error) {
		withBurst := *l
		withBurst.burst = 64
		return withBurst.rate(p, end{cpu: l.cpus[1], vdev: "net_null0", mode: "txonly", args: args})
	})
}

// generator is gopmd gen, whose sizes count the FCS.
type generator struct{}

func (generator) serve(l *lab, e end) (func(), error) {
	cmd := exec.Command(l.gopmd, append([]string{"gen", "-l", fmt.Sprint(e.cpu), "--vdev", e.vdev, "--",
		"--rate=max", "--duration=2m", "--wait=1ms", fmt.Sprint("--size=", l.size+4)}, e.args...)...)
	cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+e.telemetry)
	return func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have failed already
		if err := cmd.Wait(); err != nil {
			fmt.Fprintln(os.Stderr, "bench: the generator:", err)
		}
	}, cmd.Start()
}

package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Each router has three memif ports. Packets enter by the first, and each route
// leads to a gateway behind one of the others.
const routerPorts, routerRoutes = 3, 100_000

func init() {
	for _, c := range []struct {
		name, title string
		sizes       []int
	}{
		{"l3fwd", "64 bytes", []int{64}},
		{"l3fwd-imix", "IMIX", slices.Concat(slices.Repeat([]int{64}, 7), slices.Repeat([]int{594}, 4), []int{1514})},
	} {
		var probes []probe
		side := func(command func(l *lab, common []string) *exec.Cmd) measure {
			return single(func(l *lab) (float64, error) {
				return routedRate(l, traffic{ports: routerPorts, probes: probes}, command)
			})
		}
		register(suite{
			name: c.name, order: 5, ours: side(ourRouter), reference: side(dpdkRouter),
			rows: []row{{title: "l3fwd with 100,000 routes over memif, " + c.title, unit: "Mpps", wanted: "1.3x"}},
			prepare: func(l *lab) error {
				load := newRouteLoad(false, routerRoutes)
				probes = newProbes(load, c.sizes)
				return prepareRouters(l, load)
			},
		})
	}
}

// routePort is where the i'th route leads.
func routePort(i int) int { return 1 + i%(routerPorts-1) }

// prepareRouters builds our router, and writes the routes in each one's format.
func prepareRouters(l *lab, load routeLoad) error {
	var ours, theirs []byte
	for port := range routerPorts {
		ours = fmt.Appendf(ours, "address %d %v/24\n", port, routerAddr(port))
	}
	for i, p := range load.prefixes {
		ours = fmt.Appendln(ours, "route", p, "via", routerAddr(routePort(i)).Next())
		theirs = fmt.Appendf(theirs, "R%v %d\n", p, routePort(i))
	}
	return errors.Join(buildExamples(l, "./examples/l3fwd"),
		os.WriteFile(filepath.Join(l.dir, "l3fwd.conf"), ours, 0o600),
		os.WriteFile(filepath.Join(l.dir, "ipv4.rules"), theirs, 0o600),
		os.WriteFile(filepath.Join(l.dir, "ipv6.rules"), []byte("R2001:db8::/32 1\n"), 0o600)) // DPDK's needs one
}

func buildExamples(l *lab, folders ...string) error {
	build := exec.Command("go", append([]string{"build", "-o", l.dir}, folders...)...)
	build.Dir, build.Env = testenv.ModuleRoot(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building %v: %w\n%s", folders, err, output)
	}
	return nil
}

func ourRouter(l *lab, common []string) *exec.Cmd {
	return exec.Command(filepath.Join(l.dir, "l3fwd"), append(common, "--", "--config=l3fwd.conf")...)
}

// dpdkRouter needs a build whose limit on routes has been raised, as
// docs/performance.md describes.
func dpdkRouter(l *lab, common []string) *exec.Cmd {
	args := append(common, "--no-pci", "--in-memory", "--no-telemetry", "--",
		"-p", fmt.Sprintf("%x", 1<<routerPorts-1), fmt.Sprintf("--config=(0,0,%d),(1,0,%[1]d),(2,0,%[1]d)", l.cpus[1]), "--rule_ipv4=ipv4.rules", "--rule_ipv6=ipv6.rules",
		"--lookup=fib", "--rx-burst=64", "--tx-burst=64", "--parse-ptype", "--relax-rx-offload", "--disable-rss")
	for port := range routerPorts {
		args = append(args, fmt.Sprintf("--eth-dest=%d,%v", port, gatewayMAC(port)))
	}
	return exec.Command(cmp.Or(os.Getenv("GOPMD_L3FWD"), "dpdk-l3fwd"), args...)
}

// routedRate returns the Mpps that a router brings to the right gateways.
func routedRate(l *lab, load traffic, command func(l *lab, common []string) *exec.Cmd) (float64, error) {
	dir, err := os.MkdirTemp(l.dir, "")
	if err != nil {
		return 0, err
	}
	common, clients := []string{"-l", fmt.Sprint(l.cpus[1])}, []string{}
	for port := range load.ports {
		device := fmt.Sprintf("net_memif%d,id=%[1]d,socket=%s", port, dir)
		common = append(common, "--vdev", fmt.Sprintf("%s,role=server,mac=%v", device, routerMAC(port)))
		clients = append(clients, device+",role=client,zero-copy=yes,share-pool=yes")
	}
	var stderr bytes.Buffer
	cmd := command(l, common)
	cmd.Dir, cmd.Env, cmd.Stderr = l.dir, append(os.Environ(), "RUNTIME_DIRECTORY="+dir), &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	mpps, err := generateRouted(l, filepath.Base(cmd.Path), clients, load, func() {
		_ = cmd.Process.Kill() // it may have failed already
		_ = cmd.Wait()
	})
	if err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", cmd.Path, err, stderr.Next(2000))
	}
	return mpps, nil
}

package tool

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

// dialogue is a program that takes testpmd's commands from a pipe.
type dialogue struct {
	*process
	input   io.WriteCloser
	prompts int
}

func talkTo(t *testing.T, in *netlab.Namespace, cmd *exec.Cmd) *dialogue {
	input, err := cmd.StdinPipe()
	testenv.Must(t, err)
	cmd.Dir = t.TempDir()
	d := &dialogue{process: &process{testprog.Start(t, in, cmd), t}, input: input, prompts: 1}
	d.Await("testpmd> ")
	return d
}

func gopmd(t *testing.T, line string) *exec.Cmd {
	return exec.Command(testprog.Build(t, "cmd/gopmd"), strings.Fields("fwd --no-huge --no-telemetry "+line)...)
}

// say gives commands one by one, and returns what they print on standard output.
func (d *dialogue) say(commands ...string) string {
	d.t.Helper()
	before := len(d.Stdout())
	for _, command := range commands {
		_, err := fmt.Fprintln(d.input, command)
		testenv.Must(d.t, err)
		d.prompts++
		d.AwaitCount("testpmd> ", d.prompts)
	}
	return d.Stdout()[before:]
}

// until repeats a command until a counter has these values, one for each port.
func (d *dialogue) until(command, counter string, want ...int) {
	d.t.Helper()
	testenv.Eventually(d.t, fmt.Sprint(command, " has ", counter, want), func() bool { return slices.Equal(counts(d.say(command), counter), want) })
}

// leave ends the input. A buffer that has leaked makes the exit status 1.
func (d *dialogue) leave(status int) {
	d.t.Helper()
	testenv.Must(d.t, d.input.Close())
	d.Expect(status, "Bye...")
}

func counts(text, name string) (values []int) {
	for _, found := range regexp.MustCompile(`\b(?:`+name+`): +(\d+)`).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(found[1])
		values = append(values, n)
	}
	return values
}

func wantCounts(t *testing.T, text, name string, want ...int) {
	t.Helper()
	if got := counts(text, name); !slices.Equal(got, want) {
		t.Fatalf("%s: got %d, want %d, in:\n%s", name, got, want, text)
	}
}

func commandFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "commands")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestPromptCountsAsTestpmdDoes(t *testing.T) {
	ins := []string{captest.Write(t, numbered(1000)...), captest.Write(t, numbered(300)...)}
	run := func(program func(devices string) *exec.Cmd) (string, [][]byte) {
		out := outputFile(t)
		d := talkTo(t, nil, program(fmt.Sprintf("--vdev net_pcap0,rx_pcap=%s,tx_pcap=/dev/null --vdev net_pcap1,rx_pcap=%s,tx_pcap=%s", ins[0], ins[1], out)))
		text := d.say("show port stats all", "set fwd macswap", "start")
		d.until("show port stats all", "TX-packets", 300, 1000)
		text += d.say("stop", "show port stats all", "clear port stats 0", "set burst 16", "set txpkts 100", "set fwd rxonly", "start tx_first 3")
		d.until("show port stats all", "TX-packets", 48, 1048)
		text += d.say("show fwd stats all", "stop", "show port stats all")
		d.leave(0)
		return text, captest.Read(t, out)
	}
	ours, ourFrames := run(func(devices string) *exec.Cmd { return gopmd(t, devices+" -- -i") })
	theirs, theirFrames := run(func(devices string) *exec.Cmd {
		program := testenv.Program(t, "dpdk-testpmd", "dpdk dpdk-dev")
		cmd := exec.Command("stdbuf", append([]string{"-o0", program}, strings.Fields(fmt.Sprintf(
			"--lcores=0@%d,1@%[1]d --no-pci --no-huge --no-shconf --no-telemetry -m 128 %s -- -i --no-flush-rx --total-num-mbufs=16384", oneCPU(t), devices))...)...)
		cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+t.TempDir())
		return cmd
	})
	const counters = `[RT]X-(?:packets|bytes|total|dropped|missed|errors|nombuf)`
	wantCounts(t, ours, counters, counts(theirs, counters)...)
	if len(ourFrames) != 1048 || len(theirFrames) != 1048 {
		t.Fatalf("we wrote %d frames, and testpmd %d", len(ourFrames), len(theirFrames))
	}
	captest.Equal(t, ourFrames[:1000], theirFrames[:1000])
}

func TestPromptAccountsForEveryPacket(t *testing.T) {
	d := talkTo(t, nil, gopmd(t, "--vdev net_ring0 --vdev net_ring1 -- -i"))
	var total [2]int // received and sent, by the runs' own statistics
	for i, mode := range strings.Fields("io txonly macswap flowgen csum txonly mac rxonly") {
		d.say("set fwd "+mode, fmt.Sprint("set txpkts ", 60+i*150), fmt.Sprint("set burst ", 1+i*50), "start tx_first 100", "sleep 10ms")
		got := counts(d.say("stop"), "RX-packets|TX-packets")
		total[0], total[1] = total[0]+got[4], total[1]+got[5]
	}
	d.say("start") // takes what the last run left in the rings
	testenv.Eventually(t, "all that was sent has come back", func() bool {
		got := counts(d.say("show fwd stats all"), "RX-packets")
		return total[0]+got[2] == total[1]
	})
	if got := counts(d.say("show port stats all"), "RX-packets|TX-packets"); got[0] != got[1] || got[2] != got[3] || got[1]+got[3] != total[1] {
		t.Errorf("the ports count %d, and the runs sent %d", got, total[1])
	}
	d.leave(0)
}

func TestPromptChangesRulesAndQueues(t *testing.T) {
	const udp = "0 ingress pattern eth / ipv4 / udp dst is 9 / end actions "
	for device, place := range map[string]string{"--vdev net_ring0": "software", "--sim mlx5,loopback=1": "hardware"} {
		d := talkTo(t, nil, gopmd(t, device+" -- -i --forward-mode=rxonly"))
		testenv.WantText(t, d.say("flow validate "+udp+"drop / end", "flow create "+udp+"count / drop / end", "flow list 0", "start tx_first 2"),
			"Flow rule validated\n", "Flow rule #0 created\n", "0\t0\t0\ti--\tETH IPV4 UDP => COUNT DROP (in "+place+")\n")
		d.until("flow query 0 0 count", "hits", 64)
		wantCounts(t, d.say("stop"), "RX-packets", 0, 0)

		// Eight queues need a larger pool.
		testenv.WantText(t, d.say("flow destroy 0 rule 0", "port stop all", "port config all rxq 8", "port config all txq 1", "port start all",
			"flow create "+udp+"queue index 7 / end", "set verbose 1", "set burst 5", "start tx_first"),
			"Flow rule #0 destroyed\n", "Flow rule #0 created\n", "streams=8")
		d.until("show port xstats 0", "rx_q7_packets|rx_good_packets", 5, 5)
		d.AwaitCount("port 0/queue 7: received 1 packets\n  src=", 5)

		testenv.WantText(t, d.say("stop", "flow flush 0", "clear port xstats all", "flow isolate 0 true", "start tx_first"), "is now restricted")
		d.until("show port xstats 0", "tx_good_packets", 5)
		wantCounts(t, d.say("stop", "show port xstats 0"), "RX-packets|rx_q7_packets", 0, 0, 0)
		d.say("flow isolate 0 false", "start tx_first")
		d.until("show port stats 0", "RX-packets", 5)
		d.leave(0)
	}
}

// The model's ring keeps buffers of one run's pool of generated frames into the next run.
func TestEachRunGeneratesInItsOwnPool(t *testing.T) {
	d := talkTo(t, nil, gopmd(t, "--sim mlx5 -- -i --forward-mode=txonly --txpkts=1000"))
	for range 3 {
		d.say("start")
		testenv.Eventually(t, "frames are sent", func() bool { return counts(d.say("show fwd stats all"), "TX-packets")[0] > 0 })
		d.say("stop")
	}
	if d.leave(0); strings.Contains(d.Stderr(), "more slowly") {
		t.Error(d.Stderr())
	}
}

func TestPromptOutlivesMistakes(t *testing.T) {
	d := talkTo(t, nil, gopmd(t, "--vdev net_ring0 -- -i -a --tx-first --rate=1k"))
	mistakes := map[string]string{
		"shwo port stats all":        `unknown command "shwo"`,
		"\x1b[2J":                    `unknown command "\x1b[2J"`,
		"show port stats 1":          "numbered 0 to 0",
		"set fwd 5tswap":             "macswap",
		"set burst 513":              `bad argument "513"`,
		"set txpkts 10":              "choose 42 to",
		"set eth-peer 1 2:0:0:0:0:1": "choose 0 to 0",
		"set portlist 0, 1":          "numbered 0 to 0",
		"start":                      "already started",
		"port stop 0":                `first give "stop"`,
		"port config all rxq 2":      `first give "port stop all"`,
		"flow destroy 0 rule 3":      `no flow rule "3"`,
		"flow create 0 egress":       `"egress"`,
		"load missing":               "no such file",
	}
	for command, message := range mistakes {
		before := len(d.Stderr())
		d.say(command)
		testenv.Eventually(t, command+" fails with "+message, func() bool { return strings.Contains(d.Stderr()[before:], message) })
	}
	sofar := counts(d.say("show port stats 0"), "RX-packets")[0]
	testenv.Eventually(t, "packets still go round", func() bool { return counts(d.say("show port stats 0"), "RX-packets")[0] > sofar })
	testenv.WantText(t, d.say("stop", "show config rxtx", "start", "help flow"), "io packet forwarding packets/burst=32", "flow flush PORT")
	d.leave(1)
	testenv.WantText(t, d.Stderr(), fmt.Sprint(len(mistakes), " of the commands failed"))
}

func TestTraceYieldsToACapture(t *testing.T) {
	testenv.RuntimeDirectory(t)
	tool := testprog.Build(t, "cmd/gopmd")
	d := talkTo(t, nil, exec.Command(tool, strings.Fields("fwd --no-huge --vdev net_ring0 --vdev net_ring1 -- -i --forward-mode=rxonly")...))
	capture := func(port string) *testprog.Process {
		return testprog.Start(t, nil, exec.Command(tool, "capture", "-w", outputFile(t), port)).Await("capturing on")
	}
	running := capture("1")
	if text := d.say("set verbose 1", "start tx_first", "stop"); strings.Contains(text, "Change verbose") || strings.Contains(text, "src=") {
		t.Errorf("a refused level is in force:\n%s", text)
	}
	running.Stop().Expect(0)

	testenv.WantText(t, d.say("set verbose 1", "port stop all"), "from 0 to 1")
	running = capture("0")
	testenv.WantText(t, d.say("port start all", "start"), "streams=2")
	d.leave(1)
	running.Expect(0)
	testenv.WantText(t, d.Stderr(), "port 0 will not be printed", "1 of the commands failed")
}

func TestCommandFiles(t *testing.T) {
	all, byKind := mixedTraffic()
	out := outputFile(t)
	device := "net_pcap0,rx_pcap=" + captest.Write(t, all...) + ",tx_pcap=" + out
	rule := commandFile(t, "\ufeff# only TCP\r\nFLOW create 0 ingress pattern eth / ipv4 / udp / end \\\r\n  actions drop / end\r\n")
	p := start(t, "fwd --no-huge --vdev "+device+" --cmdline-file "+rule).expect(0)
	testenv.WantText(t, p.Stdout(), "testpmd> FLOW create 0", "Flow rule #0 created", "rx_rule_drop 2000")
	captest.Equal(t, captest.Read(t, out), byKind[2])

	typo := commandFile(t, "stop\nbegin\n")
	start(t, "fwd --no-huge -i --vdev "+device+" --cmdline-file "+typo).Expect(2, typo+`:2: unknown command "begin"`)
	captest.Equal(t, captest.Read(t, out), byKind[2])
	failing := commandFile(t, "start\nset promisc 1 on\nsleep 1h\n")
	fwd(t, "--cmdline-file "+failing, "net_null0").Expect(1, failing+":2: there is no port")
	loop := filepath.Join(t.TempDir(), "loop")
	testenv.Must(t, os.WriteFile(loop, []byte("load "+loop), 0o600))
	fwd(t, "--cmdline-file "+loop, "net_null0").Expect(1, "more than 8 deep")
	fwd(t, "-i", "net_pcap0,rx_pcap=-").Expect(2, "where -i reads commands")

	twice := commandFile(t, "set fwd rxonly\nstart tx_first\nstop\nclear port stats all\nstart tx_first 2\nquit\nstart tx_first")
	p = fwd(t, "--cmdline-file-noecho "+twice, "net_null0,no-rx=1").expect(0)
	if got := p.report().Ports[0].TxPackets; got != 96 || strings.Contains(p.Stderr(), "testpmd>") {
		t.Errorf("sent %d packets, and printed %s", got, p.Stderr())
	}
}

func TestPromptEndsOnASignal(t *testing.T) {
	d := talkTo(t, nil, gopmd(t, "--vdev net_ring0 -- -i"))
	d.say("start tx_first")
	d.Signal(syscall.SIGTERM).Expect(0, "Accumulated forward statistics")

	cmd := gopmd(t, "--vdev net_ring0 -- -i --duration=10ms")
	cmd.Stdin, _ = pipe(t)
	testprog.Start(t, nil, cmd).Expect(0, "Bye...")

	cmd = gopmd(t, "--vdev net_ring0 --log-level=debug -- --cmdline-file "+commandFile(t, "help"))
	cmd.Stdout = blocked(t)
	testprog.Start(t, nil, cmd).Await("port open").Signal(syscall.SIGTERM).Expect(1, "nothing read them")
}

func TestPromptInATerminal(t *testing.T) {
	for ending, keys := range map[string]string{"quit": "qu\t\r", "Ctrl-D": "\x04", "Ctrl-C": "sh\x03", "SIGTERM": ""} {
		user, terminal := testprog.OpenTerminal(t)
		await := func(text string) {
			t.Helper()
			for seen, more := []byte{}, make([]byte, 1); !bytes.HasSuffix(seen, []byte(text)); seen = append(seen, more...) {
				if _, err := user.Read(more); err != nil {
					t.Fatalf("%s: %v, and %q is not in %q", ending, err, text, seen)
				}
			}
		}
		press := func(keys, answer string) {
			t.Helper()
			await("testpmd> ")
			_, err := user.WriteString(keys)
			testenv.Must(t, err)
			await(answer)
		}
		before, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		testenv.Must(t, err)
		cmd := gopmd(t, "--vdev net_ring0 -- -i --idle=sleep")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
		p := testprog.Start(t, nil, cmd)
		press("set burst 8\r", "set to 8")
		press("\x1b[A\x1b[D1\r", "set to 18") // up, left
		press("nonsense\r", "unknown command")
		press("start\r", "streams=1")
		if ending == "SIGTERM" {
			await("testpmd> ")
			p.Signal(syscall.SIGTERM)
			await("RX-packets: ")
		} else {
			press(keys, "RX-packets: ")
		}
		await("Bye...")
		p.Expect(0)
		if after, err := unix.IoctlGetTermios(int(user.Fd()), unix.TCGETS); err != nil || *after != *before {
			t.Errorf("%s: the terminal was %+v, and is %+v (%v)", ending, before, after, err)
		}
	}
}

func TestPromptControlsLinuxTraffic(t *testing.T) {
	line := netlab.LineForTest(t, netlab.VethOptions{})
	d := talkTo(t, line.Middle, gopmd(t, "--vdev net_af_packet0,iface=left --vdev net_af_packet1,iface=right -- -i --idle=sleep"))
	blockedBy := func(commands ...string) {
		t.Helper()
		d.say(commands...)
		if out, _ := netlab.RunTool(t, line.Left, "iputils-ping", "ping", "-n", "-c2", "-l2", "-W0.2", netlab.RightIPv4); !strings.Contains(out, " 0 received") {
			t.Fatalf("after %q: %s", commands, out)
		}
	}
	passedBy := func(commands ...string) {
		t.Helper()
		d.say(commands...)
		netlab.CheckPing(t, line.Left, netlab.RightIPv4)
	}
	passedBy("start")
	blockedBy("flow create 0 ingress pattern eth / ipv4 / icmp / end actions count / drop / end")
	d.until("flow query 0 0 count", "hits", 2)
	passedBy("flow flush 0")
	blockedBy("set promisc 0 off")
	right, err := line.Right.Netlink.LinkByName("eth")
	testenv.Must(t, err)
	passedBy(fmt.Sprint("mac_addr add 0 ", right.Attrs().HardwareAddr))
	blockedBy("set link-down port 1")
	blockedBy("set link-up port 1", "stop", "port stop all")
	passedBy("port config all rxd 256", "port start all", "start")
	d.leave(0)
}

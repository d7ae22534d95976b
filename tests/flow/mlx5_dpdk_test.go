package flow_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

var (
	testpmdArrival = regexp.MustCompile(`src=.* length=(\d+) .*Receive queue=0x(\w+)`)
	testpmdMark    = regexp.MustCompile(`FDIR matched ID=0x(\w+)`)
)

// mlx5TakesRulesFromDPDK shows that the model reads matches and actions as DPDK's
// driver writes them. forDPDK has the cases in which DPDK gives a rule another meaning.
func mlx5TakesRulesFromDPDK(t *testing.T) {
	const rounds, priorities, shortest = 8, 4, 1000
	testenv.Program(t, "dpdk-testpmd", "dpdk-dev")
	m := mlx5Model(t, mlx5model.Config{})
	config := mlx5Guest(t, "6.1", m)
	config.HostUsr = true
	vm := guest.Start(t, config, fmt.Sprintf(`%s
chmod 755 /
dpdk-testpmd --lcores=0@0,1@0 --in-memory --no-telemetry -m 64 -a %s -- -i -a \
	--total-num-mbufs=4096 --forward-mode=rxonly --rxq=%d --txq=%[3]d --rxd=256 --flow-isolate-all`, mlx5Silence, pciproxy.Address(0), mlx5Queues))
	vm.Expect("testpmd> ")
	if strings.Contains(vm.Output(), "Fail") {
		t.Fatal(vm.Output())
	}
	level := 2 // any higher one shows packets
	ask := func(command string) string {
		before := len(vm.Output())
		level++
		vm.Send(fmt.Sprintf("%s\nset verbose %d", command, level))
		vm.Expect(fmt.Sprintf(" to %d", level))
		return vm.Output()[before:]
	}
	g := flowtest.New(5)
	g.Queues, g.WellFormed = mlx5Queues, true
	taken, offered := 0, 0
	for range rounds {
		var rules []flow.Rule
		for len(rules) < priorities { // DPDK has no order within one
			rule := g.Rule()
			if rule.Priority, rule.Count = priorities-1-len(rules), true; !forDPDK(&rule) {
				continue
			}
			offered++
			if answer := ask(fmt.Sprint("flow create 0 ", rule)); strings.Contains(answer, "created") {
				rules = append(rules, rule)
				taken++
			} else if t.Log(answer); offered > 2*rounds*priorities {
				t.Fatalf("DPDK took only %d of %d rules", taken, offered)
			}
		}
		before, hits, awaited := len(vm.Output()), make([]int, len(rules)), map[int]flowtest.Verdict{}
		for length := shortest; length < shortest+40; length++ { // by which a frame is known
			frame := g.Frame(rules...)
			frame = append(frame, make([]byte, length-len(frame))...)
			if v := flowtest.Judge(rules, frame); v.Winner >= 0 {
				if hits[v.Winner]++; !v.Dropped {
					awaited[length] = v
				}
			}
			m.Inject(frame)
		}
		var arrivals [][]string
		for deadline := time.Now().Add(testenv.Patience); len(arrivals) < len(awaited) && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			arrivals = testpmdArrival.FindAllStringSubmatch(vm.Output()[before:], -1)
		}
		for _, a := range arrivals {
			length, _ := strconv.Atoi(a[1])
			v, ok := awaited[length]
			mark := testpmdMark.FindStringSubmatch(a[0])
			if !ok || a[2] != fmt.Sprintf("%x", v.Queue) || v.Marked != (mark != nil) || v.Marked && mark[1] != fmt.Sprintf("%x", v.Mark) {
				t.Errorf("%s\nis due: %t, %+v, of %v", a[0], ok, v, rules)
			}
			delete(awaited, length)
		}
		if len(awaited) > 0 {
			t.Fatalf("no frames came for %v, of %v", awaited, rules)
		}
		var queries, want string
		for i, n := range hits {
			queries, want = fmt.Sprintf("%sflow query 0 %d count\n", queries, i), fmt.Sprintf(`%shits: %d\s.*`, want, n)
		}
		if answer := ask(queries + "flow flush 0"); !regexp.MustCompile("(?s)" + want).MatchString(answer) {
			t.Errorf("%v should count %v: %s", rules, hits, answer)
		}
	}
	t.Logf("DPDK took %d of %d rules", taken, offered)
	vm.Send("quit")
	vm.Wait()
}

// forDPDK fits a rule to what DPDK's driver can do in its first table, if that is possible.
func forDPDK(rule *flow.Rule) bool {
	const longestLine = 480
	if !rule.Drop && len(rule.Queues) == 0 {
		rule.Queues = []int{0}
	}
	if len(rule.Queues) > 1 { // testpmd's defaults are not ours
		rule.HashFields, rule.HashKey = packet.HashIPv4|packet.HashIPv6, packet.SymmetricRSSKey()
		if rule.Match.VXLAN || !rule.Match.Outer.UsesIP() { // whose hashing DPDK guesses from the pattern
			rule.Queues = rule.Queues[:1]
		}
	}
	withoutInnerTTL(rule)
	for _, h := range []*flow.Headers{&rule.Match.Outer, &rule.Match.Inner} {
		if h.Tag == flow.TagNone { // DPDK's has_vlan overlooks an 802.1ad tag
			h.Tag = flow.TagAny
		}
		// To DPDK, a type in the eth item excludes 802.1Q tags.
		if ip := h.EtherType.Value == packet.EtherTypeIPv4 || h.EtherType.Value == packet.EtherTypeIPv6; h.Tag == flow.TagAny && h.EtherType.Mask == 0xffff && !ip {
			return false
		}
		// DPDK does not exclude fragments, whose missing transport fields are zeros to the model.
		if h.UsesTransport() && h.SrcPort.Value|h.DstPort.Value == 0 && h.TCPFlags.Value == 0 && h.ICMPType.Value|h.ICMPCode.Value == 0 {
			return false
		}
	}
	// The kernel tries what it takes for multicast rules last, whatever their priority.
	h := rule.Match.Outer
	multicast := h.DstMAC.Value.IsMulticast() || h.Dst.Value.Is6() && h.Dst.Value.As16()[12]>>4 == 0xe
	return !multicast && len(rule.String()) < longestLine
}

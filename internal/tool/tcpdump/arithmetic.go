package tcpdump

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/monitor/cbpf"
)

var (
	// operators are in order of rising precedence.
	operators = []map[string]uint16{{"|": unix.BPF_OR}, {"&": unix.BPF_AND}, {"<<": unix.BPF_LSH, ">>": unix.BPF_RSH},
		{"+": unix.BPF_ADD, "-": unix.BPF_SUB}, {"*": unix.BPF_MUL, "/": unix.BPF_DIV}}
	// greedy operators have no precedence in tcpdump: they take one operand on the left, and everything on the right.
	greedy = map[string]uint16{"%": unix.BPF_MOD, "^": unix.BPF_XOR}

	comparisons = map[string]struct {
		jump    uint16
		negated bool
	}{"=": {unix.BPF_JEQ, false}, ">": {unix.BPF_JGT, false}, ">=": {unix.BPF_JGE, false}, "!=": {unix.BPF_JEQ, true}, "<=": {unix.BPF_JGT, true}, "<": {unix.BPF_JGE, true}}

	constants = map[string]uint32{
		"tcpflags": 13, "tcp-fin": 1, "tcp-syn": 2, "tcp-rst": 4, "tcp-push": 8, "tcp-ack": 16, "tcp-urg": 32, "tcp-ece": 64, "tcp-cwr": 128,
		"icmptype": 0, "icmpcode": 1, "icmp-echoreply": 0, "icmp-unreach": 3, "icmp-sourcequench": 4, "icmp-redirect": 5, "icmp-echo": 8,
		"icmp-routeradvert": 9, "icmp-routersolicit": 10, "icmp-timxceed": 11, "icmp-paramprob": 12, "icmp-tstamp": 13, "icmp-tstampreply": 14,
		"icmp6type": 0, "icmp6code": 1, "icmp6-destinationunreach": 1, "icmp6-packettoobig": 2, "icmp6-timeexceeded": 3, "icmp6-parameterproblem": 4,
		"icmp6-echo": 128, "icmp6-echoreply": 129, "icmp6-multicastlistenerquery": 130, "icmp6-multicastlistenerreportv1": 131,
		"icmp6-multicastlistenerdone": 132, "icmp6-routersolicit": 133, "icmp6-routeradvert": 134, "icmp6-neighborsolicit": 135,
		"icmp6-neighboradvert": 136, "icmp6-redirect": 137, "icmp6-multicastlistenerreportv2": 143,
	}

	toX = cbpf.Instruction{Op: unix.BPF_MISC | unix.BPF_TAX}
)

// quantity is code that leaves a number in the accumulator.
type quantity struct {
	code  []cbpf.Instruction
	words uint32    // of memory that it uses, from the first on
	guard condition // unless it holds, the packet lacks a header that the code reads
}

func constant(n uint32) quantity {
	return quantity{code: []cbpf.Instruction{{Op: unix.BPF_LD | unix.BPF_IMM, K: n}}}
}

func (q quantity) constant() (uint32, bool) {
	return q.code[0].K, len(q.code) == 1 && q.code[0].Op == unix.BPF_LD|unix.BPF_IMM
}

// with leaves q in the accumulator, and returns the source and K by which an operation gets other.
func (q quantity) with(other quantity) (both quantity, source uint16, k uint32) {
	if k, ok := other.constant(); ok {
		return q, unix.BPF_K, k
	}
	q.code = append(append(q.code, cbpf.Instruction{Op: unix.BPF_ST, K: other.words}), other.code...)
	q.code = append(q.code, toX, cbpf.Instruction{Op: unix.BPF_LD | unix.BPF_MEM, K: other.words})
	q.words = max(q.words, other.words+1)
	return q, unix.BPF_X, 0
}

// number takes decimal, octal and hexadecimal as C does.
func (p *parser) number(word string, most uint32) uint32 {
	n, err := strconv.ParseUint(word, 0, 32)
	if err != nil || uint32(n) > most {
		p.unexpected(word, fmt.Sprint("a number up to ", most))
		return 0
	}
	return uint32(n)
}

// atComparison reports whether the next term is one. A bracket alone does not tell.
func (p *parser) atComparison() bool {
	depth := 0
	for _, word := range p.tokens {
		depth += strings.Count(word, "(") - strings.Count(word, ")")
		if _, found := comparisons[word]; depth == 0 && (found || word == "[") {
			return true
		} else if depth < 0 || word == "and" || word == "or" {
			break
		}
	}
	return false
}

func (p *parser) comparison() condition {
	left, word := p.arithmetic(0), p.next()
	how, found := comparisons[word]
	if !found {
		return p.unexpected(word, `a comparison such as "!= 0"`)
	}
	right := p.arithmetic(0)
	both, source, k := left.with(right)
	match := test(both.code, how.jump|source, k)
	if how.negated {
		match = not(match)
	}
	return and(left.guard, right.guard, match)
}

func (p *parser) arithmetic(level int) quantity {
	if level == len(operators) {
		return p.operand()
	}
	for left := p.arithmetic(level + 1); ; {
		operation, found := operators[level][p.peek(0)]
		if !found {
			return left
		}
		p.next()
		left = p.apply(left, operation, p.arithmetic(level+1))
	}
}

// apply keeps only the left guard, as tcpdump does: "len - ip[2:2] > 14" does not test for IP.
func (p *parser) apply(left quantity, operation uint16, right quantity) quantity {
	result, source, k := left.with(right)
	if source == unix.BPF_K && k == 0 && (operation == unix.BPF_DIV || operation == unix.BPF_MOD) {
		p.fail("it divides by zero")
	}
	result.code = append(result.code, cbpf.Instruction{Op: unix.BPF_ALU | operation | source, K: k})
	return result
}

func (p *parser) operand() (q quantity) {
	defer p.nest()()
	word := p.next()
	switch n, named := constants[word]; {
	case named:
		q = constant(n)
	case word == "-":
		q = p.operand()
		q.code = append(q.code, cbpf.Instruction{Op: unix.BPF_ALU | unix.BPF_NEG})
	case word == "(":
		q = p.arithmetic(0)
		p.expect(")")
	case word == "len":
		q.code = slices.Clone(length)
	case slices.Contains(protocolWords, word) && word != "esp" && word != "ah":
		q = p.field(word)
	default:
		q = constant(p.number(word, 1<<32-1))
	}
	if operation, found := greedy[p.peek(0)]; found {
		p.next()
		return p.apply(q, operation, p.arithmetic(0))
	}
	return q
}

// field parses "[offset:size]" after a protocol. As in tcpdump, the transport protocols
// other than icmp6 can be read only over IPv4.
func (p *parser) field(protocol string) quantity {
	p.expect("[")
	q, size := p.arithmetic(0), uint32(1)
	if p.take(":") != "" {
		if size = p.number(p.next(), 4); size == 0 || size == 3 {
			p.fail("a field has 1, 2 or 4 bytes, not %d", size)
		}
	}
	p.expect("]")
	base, behindIPv4 := p.network, false
	switch {
	case protocol == "ether":
		base = 0
	case etherTypes[protocol] != 0:
		q.guard = and(q.guard, p.carries(protocol))
	case protocol == "icmp6":
		q.guard, base = and(q.guard, p.carries("ip6"), equal(p.network+6, 1, ipProtocols[protocol])), base+ipv6Len
	default:
		q.guard, behindIPv4 = and(q.guard, p.ipProtocol("ip", ipProtocols[protocol]), p.firstFragment()), true
	}
	at, fixed := q.constant()
	switch fixed = fixed && at < 1<<30; {
	case fixed && behindIPv4:
		q.code = p.loadTransport(at, size)
	case fixed:
		q.code = load(base+at, size)
	default:
		if behindIPv4 {
			q.code = append(q.code, p.headerLenToX(), cbpf.Instruction{Op: unix.BPF_ALU | unix.BPF_ADD | unix.BPF_X})
		}
		q.code = append(q.code, toX, cbpf.Instruction{Op: unix.BPF_LD | unix.BPF_IND | sizes[size], K: base})
	}
	return q
}

package tcpdump

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
)

const maxNesting = 100

// A word may be an address, a range or a name with hyphens. Between brackets it ends at a colon.
var (
	token      = regexp.MustCompile(`^ ?(\\?[\w.:]+(?:-[\w.:]+)*|&&|\|\||<<|>>|[<>=!]=|.)`)
	indexToken = regexp.MustCompile(`^ ?(\w+(?:-[a-z]\w*)*|<<|>>|.)`)
	synonyms   = map[string]string{"&&": "and", "||": "or", "!": "not", "==": "=", "link": "ether", "length": "len"}
)

// parser goes on after an error, but with no tokens left, so its methods need not check.
type parser struct {
	tokens []string
	err    error
	depth  int
	// network is where the header after Ethernet's starts. As in tcpdump, each "vlan"
	// moves it for all the text that follows, whatever the operators are.
	network    uint32
	last       qualifiers // which a bare value inherits, as in "port 53 or 80"
	onlyValues bool       // as between the brackets of "port (53 or 80)"
}

// qualifiers precede a value, as in "tcp src port 80". A kind is set if any is.
type qualifiers struct{ protocol, direction, kind string }

func parse(text string) (condition, error) {
	p := &parser{network: 14}
	for brackets := 0; text != ""; {
		pattern := token
		if brackets > 0 {
			pattern = indexToken
		}
		found := pattern.FindStringSubmatch(text)
		word := found[1]
		if usual, ok := synonyms[word]; ok {
			word = usual
		}
		p.tokens, text = append(p.tokens, word), text[len(found[0]):]
		brackets += strings.Count(word, "[") - strings.Count(word, "]")
	}
	if slices.Contains(p.tokens, "protochain") {
		p.fail(`protochain needs a loop, which no worker runs; use "proto", or test the bytes as in "ip6[40] = 6"`)
	}
	match := p.expression()
	if len(p.tokens) > 0 {
		p.unexpected(p.next(), `"and" or "or"`)
	}
	return match, p.err
}

func (p *parser) fail(format string, args ...any) condition {
	if p.tokens = nil; p.err == nil {
		p.err = errors.New(eal.Printable(fmt.Sprintf(format, args...)))
	}
	return nil
}

func (p *parser) unexpected(word, wanted string) condition {
	if word == "" {
		return p.fail("it ends where %s should follow", wanted)
	}
	return p.fail(`expected %s, not %.80q; if tcpdump takes the filter, give "$(tcpdump -y EN10MB -ddd 'FILTER')"`, wanted, word)
}

// peek returns a token that is still to come, or "".
func (p *parser) peek(i int) string {
	if i < len(p.tokens) {
		return p.tokens[i]
	}
	return ""
}

func (p *parser) next() string {
	word := p.peek(0)
	p.tokens = p.tokens[min(len(p.tokens), 1):]
	return word
}

// take returns the next token if it is one of words, and otherwise leaves it.
func (p *parser) take(words ...string) string {
	if slices.Contains(words, p.peek(0)) {
		return p.next()
	}
	return ""
}

func (p *parser) expect(word string) {
	if got := p.next(); got != word {
		p.unexpected(got, `"`+word+`"`)
	}
}

func (p *parser) nest() (leave func()) {
	if p.depth++; p.depth > maxNesting {
		p.fail("it is nested more than %d deep; write a simpler one", maxNesting)
	}
	return func() { p.depth-- }
}

// expression gives "and" and "or" the same precedence, as tcpdump does.
func (p *parser) expression() condition {
	for match := p.term(); ; {
		switch p.take("and", "or") {
		case "and":
			match = and(match, p.term())
		case "or":
			match = or(match, p.term())
		default:
			return match
		}
	}
}

func (p *parser) term() condition {
	defer p.nest()()
	switch {
	case p.take("not") != "":
		return not(p.term())
	case !p.onlyValues && p.atComparison():
		p.last = qualifiers{}
		return p.comparison()
	case p.take("(") != "":
		outer := p.last
		match := p.expression()
		p.expect(")")
		p.last = outer
		return match
	case p.onlyValues:
		return p.value(p.last)
	}
	q := qualifiers{protocol: p.take(protocolWords...), direction: p.direction(), kind: p.take("host", "net", "port", "portrange", "proto")}
	if q.direction != "" && q.kind == "" {
		q.kind = "host"
	}
	if q.kind != "" {
		p.last, p.onlyValues = q, true
		defer func() { p.onlyValues = false }()
		return p.term()
	}
	if match := p.keyword(q.protocol); match != nil {
		p.last = qualifiers{}
		return match
	}
	if p.last.kind == "" {
		return p.unexpected(p.next(), `a term such as "host", "port" or "udp"`)
	}
	return p.value(p.last)
}

// direction returns "src", "dst", "and" for both, "or" for either, or "".
func (p *parser) direction() string {
	first := p.take("src", "dst")
	if first != "" && (p.peek(0) == "and" || p.peek(0) == "or") && p.peek(1) == map[string]string{"src": "dst", "dst": "src"}[first] {
		defer p.next()
		return p.next()
	}
	return first
}

// keyword parses the rest of a term that has no qualified value. It returns nil if none is next.
func (p *parser) keyword(protocol string) condition {
	switch word := p.take("broadcast", "multicast"); protocol + " " + word {
	case " broadcast", "ether broadcast":
		return matchBytes(0, []byte("\xff\xff\xff\xff\xff\xff"), nil)
	case " multicast", "ether multicast":
		return test(load(0, 1), unix.BPF_JSET, 1)
	case "ip multicast":
		return and(p.carries("ip"), test(load(p.network+16, 1), unix.BPF_JGE, 224))
	case "ip6 multicast":
		return and(p.carries("ip6"), equal(p.network+24, 1, 0xff))
	case "ether ":
		return p.unexpected(p.next(), `"host", "src", "dst" or "proto"`)
	case " ":
	default:
		if word != "" {
			return p.fail(`"%s %s" is not known; write "ether %[2]s", or "dst host" with the address`, protocol, word)
		}
		return p.carries(protocol)
	}
	switch word := p.take("vlan", "less", "greater", "inbound", "outbound", "ifindex"); word {
	case "vlan":
		return p.vlan()
	case "less":
		return not(test(length, unix.BPF_JGT, p.number(p.next(), 1<<32-1)))
	case "greater":
		return test(length, unix.BPF_JGE, p.number(p.next(), 1<<32-1))
	case "inbound", "outbound", "ifindex":
		return p.fail("%q is not in the packet; choose the direction with -Q, and the ports with -i", word)
	}
	return nil
}

func (p *parser) vlan() condition {
	match := or(p.etherType(0x8100), p.etherType(0x88a8), p.etherType(0x9100))
	if word := p.peek(0); word != "" && word[0] >= '0' && word[0] <= '9' {
		id := p.number(p.next(), 4095)
		match = and(match, matchBytes(p.network, []byte{byte(id >> 8), byte(id)}, []byte{0x0f, 0xff}))
	}
	p.network += 4
	return match
}

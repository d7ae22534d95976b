// Package tcpdump compiles the everyday part of tcpdump's filter language, as
// pcap-filter(7) describes it, for Ethernet frames. It refuses the rest, and takes what
// "tcpdump -ddd" has compiled instead.
package tcpdump

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/monitor/cbpf"
)

// maxLength holds cbpf.MaxInstructions as numbers.
const maxLength = 128 << 10

var compiledForm = regexp.MustCompile(`^\d+([ ,]+\d+){4}[\d ,]*$`)

// Compile returns a filter's program, or nil if the filter is blank. It looks up no host name.
func Compile(filter string) (code []cbpf.Instruction, err error) {
	switch filter = strings.ToLower(strings.Join(strings.Fields(strings.TrimPrefix(filter, "\ufeff")), " ")); {
	case filter == "":
		return nil, nil
	case len(filter) > maxLength:
		return nil, fmt.Errorf("it has %d bytes, and may have %d; write a shorter one", len(filter), maxLength)
	case compiledForm.MatchString(filter):
		code, err = readCompiled(filter)
	default:
		var match condition
		if match, err = parse(filter); err == nil {
			code = assemble(match)
		}
	}
	if err == nil {
		_, err = cbpf.Check(code)
	}
	return code, err
}

// readCompiled reads the number of instructions, and then four numbers for each.
func readCompiled(text string) (code []cbpf.Instruction, err error) {
	numbers := strings.Fields(strings.ReplaceAll(text, ",", " "))
	for four := range slices.Chunk(numbers[1:], 4) {
		var in cbpf.Instruction
		if _, err = fmt.Sscanf(strings.Join(four, " "), "%d %d %d %d", &in.Op, &in.Jt, &in.Jf, &in.K); err != nil {
			break
		}
		code = append(code, in)
	}
	if err != nil || numbers[0] != strconv.Itoa(len(code)) {
		return nil, errors.New("these numbers are not the whole output of tcpdump -ddd")
	}
	return code, nil
}

// backwards is a program from its end, so that each jump's target exists before the jump.
// A label is an index in it.
type backwards []cbpf.Instruction

// A condition adds code that goes on at one of two labels, and returns where that code starts.
type condition func(code *backwards, yes, no int) int

func assemble(match condition) []cbpf.Instruction {
	code := backwards{{Op: unix.BPF_RET}, {Op: unix.BPF_RET, K: 1}}
	code.jump(match(&code, 1, 0))
	slices.Reverse(code)
	if code[0].K == 0 { // the start follows anyway
		return code[1:]
	}
	return code
}

func (code *backwards) distance(label int) int { return len(*code) - 1 - label }

func (code *backwards) jump(label int) int {
	*code = append(*code, cbpf.Instruction{Op: unix.BPF_JMP | unix.BPF_JA, K: uint32(code.distance(label))})
	return len(*code) - 1
}

// test runs some instructions, and then compares the accumulator by a jump such as BPF_JEQ.
func test(first []cbpf.Instruction, jump uint16, k uint32) condition {
	return func(code *backwards, yes, no int) int {
		const reach = 254 // of a conditional jump, less one for the other's relay
		if code.distance(yes) > reach {
			yes = code.jump(yes)
		}
		if code.distance(no) > reach {
			no = code.jump(no)
		}
		*code = append(*code, cbpf.Instruction{Op: unix.BPF_JMP | jump, Jt: uint8(code.distance(yes)), Jf: uint8(code.distance(no)), K: k})
		for _, in := range slices.Backward(first) {
			*code = append(*code, in)
		}
		return len(*code) - 1
	}
}

// and tests the terms in order, and skips those that are nil. So does or.
func and(terms ...condition) condition {
	return func(code *backwards, yes, no int) int {
		for _, term := range slices.Backward(terms) {
			if term != nil {
				yes = term(code, yes, no)
			}
		}
		return yes
	}
}

func or(terms ...condition) condition {
	return func(code *backwards, yes, no int) int {
		for _, term := range slices.Backward(terms) {
			if term != nil {
				no = term(code, yes, no)
			}
		}
		return no
	}
}

func not(term condition) condition {
	return func(code *backwards, yes, no int) int { return term(code, no, yes) }
}

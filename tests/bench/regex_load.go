package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/regexdev"
)

const (
	regexRules      = 1000
	regexPackets    = 256
	regexPacketSize = 1500
)

// A regexShape is a kind of rule, and a text that it matches. A capital in angle
// brackets becomes a random word, <n> a digit, <s> two letters, and <x1> a byte.
// regexMoreFields has the others.
type regexShape [2]string

// mixedShapes have a literal to filter by, but for the last.
var mixedShapes = []regexShape{
	{`/<A><B>/`, "<A><B>"},
	{`/<A>/i`, "<A>"},
	{`/(?:GET|POST) /<A>/[a-z0-9_]+\.php/`, "GET /<A>/index.php"},
	{`/<A>.*<B>/s`, "<A>\r\n<B>"},
	{`/(?:<A>|<B>)=\d{1,5}/`, "<B>=8080"},
	{`/^User-Agent: [^\r\n]*<A>/im`, "\nUser-Agent: x <A>"},
	{`/<x1><x2><x3><x4>.{2,8}<x5>/s`, "<x1><x2><x3><x4>....<x5>"},
	{`/[a-z]{3,8}@<A>\.(?:com|net|org)/`, "info@<A>.org"},
	{`/\b<A>\s+\w+\s*\(/i`, " <A> call("},
	{`/<s>\d{3}[A-F]{2,4}<n>/`, "<s>123ABC<n>"},
}

// classShapes have no literal of three bytes. They are binary signatures with
// wildcards, identifiers, tokens, generated names and disguised words.
var classShapes = []regexShape{
	{`/<x1><x2>.*<x3><x4>/s`, "<x1><x2>......<x3><x4>"},
	{`/<x1><x2>.{2,8}<x3>.{0,16}<x4>/s`, "<x1><x2>....<x3>..<x4>"},
	{`/<h1><x1>.<h2><x2><h3>/s`, "<h1><x1>.<h2><x2><h3>"},
	{`/\b<U><V>\d{6,9}\b/`, " <U><V>1234567 "},
	{`/\b<n><m>\d{2}[ -]?\d{4}[ -]?\d{4}[ -]?\d{4}\b/`, " <n><m>00 1234 5678 9012 "},
	{`/\b[A-Z]{<j>}[-_/:#]\d{<k>}[A-Z]\b/`, " <jU>-<kn>X "},
	{`/<a>=[0-9a-f]{<k>,32}[&;]/`, "<a>=<kn>af;"},
	{`/[a-z]{<k>,12}\d{2,4}<s>\b/`, "qwertzuiop77<s> "},
	{`/<a>\W{0,2}<b>\W{0,2}<c>\W{0,2}<d>\W{0,2}<e>\W{0,2}<f>/i`, "<a>.<b>.<c><d>-<e> <f>"},
	{`/<s>.*<U><n>/`, "<s> and <U><n>"},
}

// gapShapes are made of the text's own letters, so each of their parts is in most
// packets of text, and about a hundred rules match there.
var gapShapes = []regexShape{{`/<s>.*<a><b>/`, "<s> and <a><b>"}}

// regexMoreFields returns pairs of a name and its value, in a rule and in a text.
func regexMoreFields(r *rand.Rand) (inRule, inText []string) {
	j, k := 2+r.IntN(4), 4+r.IntN(7)
	inRule = []string{"<m>", fmt.Sprint(r.IntN(10)), "<j>", fmt.Sprint(j), "<k>", fmt.Sprint(k), "<jU>", strings.Repeat("Q", j), "<kn>", strings.Repeat("7", k),
		"<U>", string('A' + r.Int32N(26)), "<V>", string('A' + r.Int32N(26))}
	for name := 'a'; name <= 'f'; name++ {
		inRule = append(inRule, fmt.Sprintf("<%c>", name), randomWord(r, 1))
	}
	inText = slices.Clone(inRule)
	for i := 1; i <= 3; i++ { // a byte of which only the high half is known
		name, b := fmt.Sprintf("<h%d>", i), byte(r.Uint32())
		inRule, inText = append(inRule, name, fmt.Sprintf(`[\x%02x-\x%02x]`, b&^15, b|15)), append(inText, name, string([]byte{b}))
	}
	return inRule, inText
}

func randomWord(r *rand.Rand, n int) (text string) {
	for range n {
		text += string("eeettaaooiinnsshhrrddlcumwfgypbvk"[r.IntN(33)])
	}
	return text
}

// regexLoad is the work of every side.
type regexLoad struct {
	file    []byte // of rules
	rules   []regexdev.Rule
	packets [][]byte
}

// newRegexLoad makes rules of each shape in equal shares, and packets of which half
// are text and half random bytes, with a match planted in every fourth.
func newRegexLoad(shapes []regexShape) (w regexLoad, err error) {
	r, more := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
	word := func(n int) string { return randomWord(r, n) }
	var planted []string
	for id := range regexRules {
		inRule := []string{"<A>", word(5 + r.IntN(5)), "<B>", word(4 + r.IntN(5)), "<s>", word(2), "<n>", fmt.Sprint(r.IntN(10))}
		inText := slices.Clone(inRule)
		for i := 1; i <= 5; i++ {
			name, b := fmt.Sprintf("<x%d>", i), byte(r.Uint32())
			inRule, inText = append(inRule, name, fmt.Sprintf(`\x%02x`, b)), append(inText, name, string([]byte{b}))
		}
		moreInRule, moreInText := regexMoreFields(more)
		inRule, inText = append(inRule, moreInRule...), append(inText, moreInText...)
		shape := shapes[id%len(shapes)]
		w.file = fmt.Appendf(w.file, "%d,%s\n", id, strings.NewReplacer(inRule...).Replace(shape[0]))
		planted = append(planted, strings.NewReplacer(inText...).Replace(shape[1]))
	}
	for i := range regexPackets {
		packet := fmt.Appendf(nil, "GET /%s/%s.html HTTP/1.1\r\nHost: %s.example\r\nUser-Agent: %s/5.0\r\n\r\n", word(6), word(8), word(7), word(7))
		for len(packet) < regexPacketSize {
			if i%2 == 0 {
				packet = append(packet, word(1+r.IntN(9))+[]string{" ", " ", " ", " ", ", ", ".\n", "=", " 2024 "}[r.IntN(8)]...)
			} else {
				packet = append(packet, byte(r.Uint32()))
			}
		}
		if i%8 < 2 {
			copy(packet[100+r.IntN(regexPacketSize-200):], planted[r.IntN(regexRules)])
		}
		w.packets = append(w.packets, packet[:regexPacketSize])
	}
	w.rules, err = regexdev.ReadRules(bytes.NewReader(w.file))
	return w, err
}

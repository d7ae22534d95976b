package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/regexdev"
)

const (
	regexRules      = 1000
	regexPackets    = 256
	regexPacketSize = 1500
)

// regexShapes are the kinds of rule, in equal shares, each with a text that it
// matches. A capital in angle brackets becomes a random word, <n> a digit, <s> two
// letters, and <x> a byte. The last kind has no literal to filter by.
var regexShapes = [][2]string{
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

// regexLoad is the work of every side.
type regexLoad struct {
	file    []byte // of rules
	rules   []regexdev.Rule
	packets [][]byte
}

// loadRegexWork makes packets of which half are text and half random bytes, with
// a match planted in every fourth.
var loadRegexWork = sync.OnceValues(func() (w regexLoad, err error) {
	r := rand.New(rand.NewPCG(1, 1))
	word := func(n int) (text string) {
		for range n {
			text += string("eeettaaooiinnsshhrrddlcumwfgypbvk"[r.IntN(33)])
		}
		return text
	}
	var planted []string
	for id := range regexRules {
		inRule := []string{"<A>", word(5 + r.IntN(5)), "<B>", word(4 + r.IntN(5)), "<s>", word(2), "<n>", fmt.Sprint(r.IntN(10))}
		inText := append([]string(nil), inRule...)
		for i := 1; i <= 5; i++ {
			name, b := fmt.Sprintf("<x%d>", i), byte(r.Uint32())
			inRule, inText = append(inRule, name, fmt.Sprintf(`\x%02x`, b)), append(inText, name, string([]byte{b}))
		}
		shape := regexShapes[id%len(regexShapes)]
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
})

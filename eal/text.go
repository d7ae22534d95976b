package eal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Printable spells out whatever in text a terminal might obey, as in \x1b or \u202e.
// It keeps newlines and tabs, and what encoding/json wrote stays valid JSON.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1, r < ' ' && r != '\n' && r != '\t':
			out.WriteString(strings.Trim(strconv.Quote(text[:1]), `"`))
		case r < ' ' || unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
		text = text[size:]
	}
	return out.String()
}

type escaped struct{ error }

func (e escaped) Error() string { return Printable(e.error.Error()) }

func (e escaped) Unwrap() error { return e.error }

// escape returns err with its text made [Printable]. Nil stays nil.
func escape(err error) error {
	if err == nil || Printable(err.Error()) == err.Error() {
		return err
	}
	return escaped{err}
}

var optionName = regexp.MustCompile(`^(-[a-zA-Z]|--?[a-z][a-z0-9-]{1,23})(=|$)`)

// word names args[i] for an error: an option by its name, and anything else by
// its position, as it may be a secret that a stray space has cut off.
func word(args []string, i int) string {
	if match := optionName.FindStringSubmatch(args[i]); match != nil {
		return strconv.Quote(match[1])
	}
	return fmt.Sprintf("word %d (not shown in case it is secret)", i+1)
}

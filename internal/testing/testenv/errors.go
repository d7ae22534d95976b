package testenv

import (
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// Must ends the test if any step failed.
func Must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// WantError ends the test unless err is an error that says every part.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// WantPlainError ends the test unless err is one short line of printable text,
// whatever the input that it quotes.
func WantPlainError(t testing.TB, err error) {
	t.Helper()
	const longest = 1024
	WantError(t, err)
	text := err.Error()
	if len(text) > longest || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Fatalf("an error of %d bytes is not a short, printable line: %.200q", len(text), text)
	}
}

// WantText fails the test unless text says every part.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

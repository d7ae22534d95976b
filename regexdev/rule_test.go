package regexdev

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestReadRules(t *testing.T) {
	text := "\ufeff# comment\r\n\r\n 1 , /a/b, #c /I s \r\n4294967295,/\x81\xa0/m # why\n  # indented\n0,/x/"
	want := []Rule{{ID: 1, Pattern: "a/b, #c ", Flags: Caseless | DotAll}, {ID: 1<<32 - 1, Pattern: "\x81\xa0", Flags: Multiline}, {Pattern: "x"}}
	if got, err := ReadRules(strings.NewReader(text)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	for line, want := range map[string]string{
		"/a/":                        "is not ID,",
		"1,a":                        "is not ID,",
		"1,/a":                       "is not ID,",
		"-1,/a/":                     "whole number",
		"4294967296,/a/":             "whole number",
		"1,/a/x":                     "flag 'x'",
		"1,/a/x # see http://x/":     "flag 'x'",
		"1,/a/#/b/":                  "space before the #",
		"1,/a/i // see http://x/":    "comment with #",
		"1,/a/ /* why */":            "comment with #",
		"1,/a/,https://example.org/": "comment with #",
		"1,/a/ 2,/b/":                "each rule a line",
		"# old Mac\r1,/a/":           "carriage return",
		"1\x00,\x00/\x00a\x00/\x00":  "UTF-8",
		strings.Repeat("#", maxLine): "longer",
	} {
		if _, err := ReadRules(strings.NewReader("9,/z/\n" + line + "\n")); err == nil || !strings.HasPrefix(err.Error(), "line 2") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", line, err, want)
		}
	}
}

func TestCommentsMayHoldSlashes(t *testing.T) {
	for _, pattern := range []string{"a", "GET / HTTP/1", `[^/#]+`, `[]/ # ]`, `[[:alpha:]/ # ]`, `a\/ # b`, `a/b#c`, `http://x/`, `a\\`} {
		for _, comment := range []string{"", " # see https://example.org/", "\t#a/i", "\u00a0# 1,/b/s # c/", " # [a/"} {
			for letters, flags := range map[string]Flags{"": 0, "I m": Caseless | Multiline} {
				line := "7,/" + pattern + "/" + letters + comment
				if got, err := ReadRules(strings.NewReader(line)); err != nil || !slices.Equal(got, []Rule{{ID: 7, Pattern: pattern, Flags: flags}}) {
					t.Errorf("%q reads as %+v, %v", line, got, err)
				}
			}
		}
	}
}

// FuzzReadRules requires a plain refusal that names a line, or rules that read
// the same in their clean form, and with CRLF line ends.
func FuzzReadRules(f *testing.F) {
	f.Add("\ufeff# comment\r\n\r\n 1 , /a/b, #c /I s \r\n4294967295,/\x81\xa0/m # why\n0,//")
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := ReadRules(strings.NewReader(text))
		if err != nil {
			testenv.WantPlainError(t, err)
			testenv.WantError(t, err, "line ")
			return
		}
		clean := ""
		for _, r := range rules {
			clean += fmt.Sprintf("%d,/%s/%s\n", r.ID, r.Pattern, [...]string{"", "i", "s", "is", "m", "im", "sm", "ism"}[r.Flags])
		}
		for _, form := range []string{clean, strings.ReplaceAll(text, "\n", "\r\n")} {
			if again, err := ReadRules(strings.NewReader(form)); err != nil || !slices.Equal(again, rules) {
				t.Fatalf("%q reads as %+v, %v; want %+v", form, again, err, rules)
			}
		}
	})
}

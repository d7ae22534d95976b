// Package docs checks the Markdown files against each other and against the code.
package docs

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// mention is a link's target or a code span, and the line that it is on.
type mention struct {
	text    string
	line    int
	inTable bool
}

// page is what a Markdown file holds outside its code blocks.
type page struct {
	anchors      map[string]bool
	links, spans []mention
}

var (
	heading     = regexp.MustCompile(`^#{1,6} +(.*?) *$`)
	codeSpan    = regexp.MustCompile("`[^`]+`")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func parsePage(text string) page {
	p := page{anchors: map[string]bool{}}
	fenced, indented, afterBlank := false, false, true
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimRight(line, " \r")
		indented = strings.HasPrefix(line, "    ") && (indented || afterBlank)
		afterBlank = line == ""
		if strings.HasPrefix(strings.TrimSpace(line), "```") {
			fenced = !fenced
		} else if !fenced && !indented {
			p.addLine(i+1, line)
		}
	}
	return p
}

func (p *page) addLine(number int, line string) {
	if m := heading.FindStringSubmatch(line); m != nil {
		p.addAnchor(m[1])
	}
	inTable := strings.HasPrefix(line, "|")
	for _, span := range codeSpan.FindAllString(line, -1) {
		p.spans = append(p.spans, mention{span, number, inTable})
	}
	for _, m := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
		p.links = append(p.links, mention{m[1], number, inTable})
	}
}

// addAnchor names a heading as GitHub does, which numbers the repeats.
func (p *page) addAnchor(title string) {
	words := punctuation.ReplaceAllString(linkTarget.ReplaceAllString(title, ""), "")
	base := strings.ReplaceAll(strings.ToLower(words), " ", "-")
	anchor := base
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", base, n)
	}
	p.anchors[anchor] = true
}

// eachFile calls f with the name and contents of every file that has an extension.
func eachFile(t *testing.T, root fs.FS, extension string, f func(name, text string)) {
	testenv.Must(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == ".git" && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir() || path.Ext(name) != extension:
			return nil
		}
		text, err := fs.ReadFile(root, name)
		if err == nil {
			f(name, string(text))
		}
		return err
	}))
}

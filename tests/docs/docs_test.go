package docs

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// faults returns what is wrong with a tree's Markdown files.
func faults(t *testing.T, root fs.FS) (found []string) {
	pages := map[string]page{}
	eachFile(t, root, ".md", func(name, text string) { pages[name] = parsePage(text) })
	code := readAPI(t, root)
	for name, p := range pages {
		for _, link := range p.links {
			if !resolves(root, pages, name, link.text) {
				found = append(found, fmt.Sprintf("%s:%d: %s leads nowhere", name, link.line, link.text))
			}
		}
		if name == "CHANGELOG.md" {
			continue // it has to mention names that are gone
		}
		for _, span := range p.spans {
			for _, unknown := range code.unknown(span.text) {
				found = append(found, fmt.Sprintf("%s:%d: there is no %s", name, span.line, unknown))
			}
		}
		listed := func(link mention) bool { return link.inTable && link.text == name }
		if strings.HasPrefix(name, "docs/") && !slices.ContainsFunc(pages["README.md"].links, listed) {
			found = append(found, name+" is not in the README's table")
		}
	}
	slices.Sort(found)
	return found
}

// resolves takes links to other sites on trust.
func resolves(root fs.FS, pages map[string]page, from, link string) bool {
	target, err := url.Parse(link)
	if err != nil || target.IsAbs() {
		return err == nil
	}
	name := from
	if target.Path != "" {
		name = path.Join(path.Dir(from), target.Path)
	}
	info, err := fs.Stat(root, name)
	if err != nil || target.Fragment == "" {
		return err == nil
	}
	if info.IsDir() {
		name = path.Join(name, "README.md")
	}
	return pages[name].anchors[target.Fragment]
}

func TestPagesMatchTheTree(t *testing.T) {
	for _, fault := range faults(t, os.DirFS(testenv.ModuleRoot())) {
		t.Error(fault)
	}
}

func TestEachCheckCanFail(t *testing.T) {
	const readme = "| [a](docs/a.md) |\n[b](docs/b.md)\n" +
		"[good](docs/a.md#the-x_y-key) [good](docs/a.md#twice-1) [good](ring) [good](https://example.com/x)\n" +
		"[bad](docs/c.md) [bad](docs/a.md#twice-2) [bad](#fenced)\n" +
		"`ring.New(ring.Max)` `ring.Ring.Len` `Ring.Size` `Outer.Len` `time.Now` `ring.go` `hidden.Gone` `f[T](x)`\n" +
		"`*ring.Old` `ring.Ring.Cap` `Outer.Free` `ring.Local`\n" +
		"```\n# Fenced\n[code](x) `ring.Code`\n```\n\n    f[T](x)\n"
	const source = `package ring
		const Max = 1
		type Ring[T comparable] struct{ Size int }
		type Outer struct{ Ring[int] }
		func (r *Ring[T]) Len() int { return 0 }
		func New(int) { var Local int }`
	got := faults(t, fstest.MapFS{
		"README.md":            {Data: []byte(readme)},
		"docs/a.md":            {Data: []byte("# The `x_y` key?\r\n## Twice\n## Twice\n[up](../README.md) [here](#twice)")},
		"docs/b.md":            {},
		"CHANGELOG.md":         {Data: []byte("`ring.Old` is gone: see [the page](docs/c.md)")},
		"ring/a.go":            {Data: []byte(source)},
		"internal/hidden/a.go": {Data: []byte("package hidden")},
	})
	want := []string{
		"CHANGELOG.md:1: docs/c.md leads nowhere",
		"README.md:4: #fenced leads nowhere",
		"README.md:4: docs/a.md#twice-2 leads nowhere",
		"README.md:4: docs/c.md leads nowhere",
		"README.md:6: there is no Outer.Free",
		"README.md:6: there is no ring.Local",
		"README.md:6: there is no ring.Old",
		"README.md:6: there is no ring.Ring.Cap",
		"docs/b.md is not in the README's table",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

package sim

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
)

// entry is a name in the file tree. One with no field set is a directory.
type entry struct {
	link  string
	text  *string
	store func(text string) error
	open  func() (FileOps, error)
}

func (e entry) isDir() bool { return e.link == "" && e.text == nil && e.store == nil && e.open == nil }

// SetFile makes or replaces a read-only file, and the directories above it.
func (h *Host) SetFile(name, text string) { h.set(name, entry{text: &text}) }

// SetLink makes or replaces a symbolic link.
func (h *Host) SetLink(name, target string) { h.set(name, entry{link: target}) }

// SetNode makes or replaces a device node. Each time that a program opens it,
// open returns the behaviour of the new file, or an errno.
func (h *Host) SetNode(name string, open func() (FileOps, error)) { h.set(name, entry{open: open}) }

func (h *Host) set(name string, e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	name = h.resolve(name, false)
	h.tree[name] = e
	for name != "/" {
		name = path.Dir(name)
		h.tree[name] = entry{}
	}
}

// Delete removes a name and everything below it. Open files stay open.
func (h *Host) Delete(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	name = h.resolve(name, false)
	maps.DeleteFunc(h.tree, func(other string, _ entry) bool { return other == name || strings.HasPrefix(other, name+"/") })
}

// resolve follows the links in a name; in its last element, only if asked. It
// gives up on a loop after as many links as Linux does.
func (h *Host) resolve(name string, last bool) string {
	at, rest := "/", strings.Split(path.Clean(name), "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		target := h.tree[next].link
		if target == "" || len(rest) == 0 && !last || links == 40 {
			at = next
			continue
		}
		if links++; path.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at
}

// withEntry is one system call on a name. It calls f without a lock.
func withEntry[T any](h *Host, call, name string, f func(resolved string, e entry) (T, error)) (result T, err error) {
	if err = h.enter(call, name); err == nil {
		h.mu.Lock()
		resolved := h.resolve(name, call != "readlink")
		e, found := h.tree[resolved]
		h.mu.Unlock()
		if err = unix.ENOENT; found {
			result, err = f(resolved, e)
		}
	}
	if err != nil {
		err = &fs.PathError{Op: call, Path: name, Err: err}
	}
	return result, err
}

// ReadFile implements host.Host.
func (h *Host) ReadFile(name string) ([]byte, error) {
	return withEntry(h, "read", name, func(_ string, e entry) ([]byte, error) {
		switch {
		case e.isDir():
			return nil, unix.EISDIR
		case e.text == nil:
			return nil, unix.EACCES
		}
		return []byte(*e.text), nil
	})
}

// WriteFile implements host.Host.
func (h *Host) WriteFile(name string, data []byte) error {
	_, err := withEntry(h, "write", name, func(_ string, e entry) (int, error) {
		if e.store == nil {
			return 0, unix.EACCES
		}
		h.kernel.Lock()
		defer h.kernel.Unlock()
		return len(data), e.store(strings.TrimSuffix(string(data), "\n"))
	})
	return err
}

// ReadDir implements host.Host.
func (h *Host) ReadDir(name string) ([]string, error) {
	return withEntry(h, "readdir", name, func(dir string, e entry) (names []string, err error) {
		if !e.isDir() {
			return nil, unix.ENOTDIR
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		for other := range h.tree {
			if other != dir && path.Dir(other) == dir {
				names = append(names, path.Base(other))
			}
		}
		slices.Sort(names)
		return names, nil
	})
}

// Readlink implements host.Host.
func (h *Host) Readlink(name string) (string, error) {
	return withEntry(h, "readlink", name, func(_ string, e entry) (string, error) {
		if e.link == "" {
			return "", unix.EINVAL
		}
		return e.link, nil
	})
}

// Open implements host.Host.
func (h *Host) Open(name string) (host.File, error) {
	return withEntry(h, "open", name, func(_ string, e entry) (host.File, error) {
		if e.open == nil {
			return nil, unix.EACCES
		}
		ops, err := e.open()
		if err != nil {
			return nil, err
		}
		f, err := h.NewFile(name, ops)
		if err != nil {
			return nil, err
		}
		return f, nil
	})
}

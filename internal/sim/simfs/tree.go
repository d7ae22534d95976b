package simfs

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
	open  func() (Ops, error)
}

func (e entry) isDir() bool { return e.link == "" && e.text == nil && e.store == nil && e.open == nil }

// SetFile makes or replaces a read-only file, and the directories above it.
func (s *FS) SetFile(name, text string) { s.set(name, entry{text: &text}) }

// SetDir makes a directory, and those above it.
func (s *FS) SetDir(name string) { s.set(name, entry{}) }

// SetAttribute makes or replaces a file whose writes go to store, without their
// last newline. If text is nil it cannot be read.
func (s *FS) SetAttribute(name string, text *string, store func(text string) error) {
	s.set(name, entry{text: text, store: store})
}

// SetLink makes or replaces a symbolic link.
func (s *FS) SetLink(name, target string) { s.set(name, entry{link: target}) }

// SetNode makes or replaces a device node. Each time that a program opens it,
// open returns the behaviour of the new file, or an errno.
func (s *FS) SetNode(name string, open func() (Ops, error)) { s.set(name, entry{open: open}) }

func (s *FS) set(name string, e entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name = s.resolve(name, false)
	s.tree[name] = e
	for name != "/" {
		name = path.Dir(name)
		s.tree[name] = entry{}
	}
}

// Delete removes a name and everything below it. Open files stay open.
func (s *FS) Delete(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name = s.resolve(name, false)
	maps.DeleteFunc(s.tree, func(other string, _ entry) bool { return other == name || strings.HasPrefix(other, name+"/") })
}

// resolve follows the links in a name; in its last element, only if asked. It
// gives up on a loop after as many links as Linux does.
func (s *FS) resolve(name string, last bool) string {
	at, rest := "/", strings.Split(path.Clean(name), "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		target := s.tree[next].link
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
func withEntry[T any](s *FS, call, name string, f func(resolved string, e entry) (T, error)) (result T, err error) {
	if err = s.enter(call, name); err == nil {
		s.mu.Lock()
		resolved := s.resolve(name, call != "readlink")
		e, found := s.tree[resolved]
		s.mu.Unlock()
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
func (s *FS) ReadFile(name string) ([]byte, error) {
	return withEntry(s, "read", name, func(_ string, e entry) ([]byte, error) {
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
func (s *FS) WriteFile(name string, data []byte) error {
	_, err := withEntry(s, "write", name, func(_ string, e entry) (int, error) {
		if e.store == nil {
			return 0, unix.EACCES
		}
		return len(data), e.store(strings.TrimSuffix(string(data), "\n"))
	})
	return err
}

// ReadDir implements host.Host.
func (s *FS) ReadDir(name string) ([]string, error) {
	return withEntry(s, "readdir", name, func(dir string, e entry) (names []string, err error) {
		if !e.isDir() {
			return nil, unix.ENOTDIR
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for other := range s.tree {
			if other != dir && path.Dir(other) == dir {
				names = append(names, path.Base(other))
			}
		}
		slices.Sort(names)
		return names, nil
	})
}

// Readlink implements host.Host.
func (s *FS) Readlink(name string) (string, error) {
	return withEntry(s, "readlink", name, func(_ string, e entry) (string, error) {
		if e.link == "" {
			return "", unix.EINVAL
		}
		return e.link, nil
	})
}

// Open implements host.Host.
func (s *FS) Open(name string) (host.File, error) {
	return withEntry(s, "open", name, func(_ string, e entry) (host.File, error) {
		if e.open == nil {
			return nil, unix.EACCES
		}
		ops, err := e.open()
		if err != nil {
			return nil, err
		}
		f, err := s.NewFile(name, ops)
		if err != nil {
			return nil, err
		}
		return f, nil
	})
}

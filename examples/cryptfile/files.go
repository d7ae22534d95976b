package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-isatty"

	"github.com/gopmd/gopmd/eal"
)

// openInput also returns the input's size, or 0 if that is not known.
func openInput(o options) (*os.File, int64, error) {
	var size int64
	if info, err := os.Stat(o.in); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	if size%int64(o.unit) != 0 {
		return nil, 0, partialUnit(size, o.unit)
	}
	device, err := eal.ParseDeviceArgs(o.device)
	if err != nil {
		return nil, 0, err
	}
	for _, name := range slices.Concat([]string{o.keyFile}, device.Strings("kek_file"), device.Strings("wcs_file")) {
		key, _ := os.Stat(name)
		if out, err := os.Stat(o.out); err == nil && os.SameFile(key, out) {
			return nil, 0, fmt.Errorf("%q is the key file: name another output", o.out)
		}
	}
	in, err := os.Open(o.in)
	return in, size, err
}

// replace puts a file at path, for its owner alone, only once write has filled it.
func replace(path string, write func(*os.File) error) error {
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%q is not a regular file, so it cannot be replaced whole: name another output", path)
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".cryptfile-*")
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", path, errors.Unwrap(err))
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// progress draws a bar, if it has a terminal.
type progress struct {
	terminal    *os.File
	out         io.Writer
	done, total int64
	drawn       time.Time
}

func newProgress(screen *os.File, total int64) *progress {
	if !isatty.IsTerminal(screen.Fd()) {
		screen = nil
	}
	return &progress{terminal: screen, total: total}
}

// counting returns a writer to out that moves the bar.
func (p *progress) counting(out io.Writer) io.Writer {
	p.out = out
	return p
}

func (p *progress) Write(data []byte) (int, error) {
	n, err := p.out.Write(data)
	if p.done += int64(n); time.Since(p.drawn) > 100*time.Millisecond {
		p.draw("")
	}
	return n, err
}

func (p *progress) end() { p.draw("\n") }

func (p *progress) draw(after string) {
	if p.terminal == nil {
		return
	}
	var bar string
	if p.total > 0 {
		percent := int(min(p.done, p.total) * 100 / p.total)
		bar = fmt.Sprintf("[%-40s] %3d%% ", strings.Repeat("#", percent*40/100), percent)
	}
	fmt.Fprintf(p.terminal, "\r%s%.1f MiB%s", bar, float64(p.done)/(1<<20), after)
	p.drawn = time.Now()
}

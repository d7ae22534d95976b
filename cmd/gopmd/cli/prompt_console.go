package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// maxTypedLen is where the line editor starts to ignore keys.
const maxTypedLen = 4096

// console reads commands from standard input, with line editing if that and the
// screen are terminals.
type console struct {
	screen *os.File
	typed  bool           // standard input is a terminal
	editor *term.Terminal // nil without line editing
	printf func(string, ...any)
	lines  func(bool) (string, error) // without line editing

	ctx     context.Context
	editing atomic.Bool // the terminal is in raw mode
	close   func()      // gives the terminal back
}

func newConsole(screen *os.File, printf func(string, ...any)) *console {
	c := &console{screen: screen, typed: term.IsTerminal(unix.Stdin), printf: printf, lines: linesOf(os.Stdin), close: func() {}}
	if c.typed && term.IsTerminal(int(screen.Fd())) {
		c.editor = term.NewTerminal(struct {
			io.Reader
			io.Writer
		}{os.Stdin, screen}, promptText)
		c.editor.AutoCompleteCallback = c.complete
	}
	return c
}

// shows reports whether text written to file appears on the screen.
func (c *console) shows(file *os.File) bool {
	this, _ := file.Stat() // SameFile takes nil
	screen, _ := c.screen.Stat()
	return os.SameFile(this, screen)
}

// open takes the terminal until close or the end of ctx. That comes at the first
// signal, so a second one, which ends the process, finds the terminal restored.
func (c *console) open(ctx context.Context) error {
	if c.ctx = ctx; c.editor == nil {
		return nil
	}
	saved, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return err
	}
	c.editing.Store(true)
	c.close = sync.OnceFunc(func() {
		c.editing.Store(false)
		_ = term.Restore(unix.Stdin, saved) // it fails only if the terminal has gone
	})
	// Ctrl-C stays a signal, so that it also interrupts a command. Other
	// programs' lines stay lines.
	modes, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err == nil {
		modes.Lflag |= unix.ISIG
		modes.Oflag |= unix.OPOST
		modes.Cc[unix.VQUIT], modes.Cc[unix.VSUSP] = 0, 0
		err = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, modes)
	}
	if err != nil {
		c.close()
		return err
	}
	context.AfterFunc(ctx, c.close)
	return nil
}

// Write prints above the line that is being typed. Any goroutine may call it.
func (c *console) Write(text []byte) (int, error) {
	if c.editing.Load() {
		return c.editor.Write(text)
	}
	return c.screen.Write(text)
}

// readLine prompts for a line. The end of the context is the end of the input.
func (c *console) readLine(continued bool) (string, error) {
	prompt := promptText
	if continued {
		prompt = "> "
	}
	type result struct {
		line string
		err  error
	}
	done := make(chan result, 1)
	if c.editor == nil {
		c.printf("%s", prompt)
	}
	go func() {
		line, err := c.read(prompt)
		done <- result{line, err}
	}()
	select {
	case r := <-done:
		if r.err == nil && !c.typed {
			c.printf("%s\n", r.line) // for the transcript, as a terminal would
		}
		return r.line, r.err
	case <-c.ctx.Done():
		return "", io.EOF
	}
}

func (c *console) read(prompt string) (string, error) {
	if c.editor == nil {
		return c.lines(false)
	}
	if width, height, err := term.GetSize(int(c.screen.Fd())); err == nil && width > 0 {
		_ = c.editor.SetSize(width, height) // it has nothing to redraw
	}
	c.editor.SetPrompt(prompt)
	line, err := c.editor.ReadLine()
	if utf8.RuneCountInString(line) >= maxTypedLen {
		return "", fmt.Errorf("%w, as it has reached the limit of %d characters: continue it after a backslash", errBadLine, maxTypedLen)
	}
	return line, err
}

// complete makes the tab key finish a word, or list those that could follow.
func (c *console) complete(line string, at int, key rune) (string, int, bool) {
	if key != '\t' {
		return "", 0, false
	}
	start := strings.LastIndex(line[:at], " ") + 1
	var fitting []string
	for _, word := range nextWords(strings.Fields(line[:start])) {
		if word == strings.ToLower(word) && strings.HasPrefix(word, strings.ToLower(line[start:at])) {
			fitting = append(fitting, word)
		}
	}
	word := line[start:at] + " " // a pasted tab must still part two words
	if len(fitting) == 1 {
		word = fitting[0] + " "
	} else if len(fitting) > 1 {
		c.printf("%s\n", strings.Join(fitting, "  "))
		word = line[start:at]
	}
	return line[:start] + word + line[at:], start + len(word), true
}

package cli

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/term"
)

const (
	enterScreen = "\x1b[?1049h\x1b[?25l" // the alternate screen, without a cursor
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[K"
	eraseBelow  = "\x1b[J"
	quitKeys    = "qQ\x03\x04\x1c" // and control with C, D or backslash
)

// screen is the whole terminal on standard output.
type screen struct {
	keyboard *term.State // nil if standard input is no terminal
	resized  chan os.Signal
	unwatch  func()
}

// openScreen takes the terminal over until close, and calls quit when the user asks.
func openScreen(quit func()) (s *screen, err error) {
	s = &screen{resized: make(chan os.Signal, 1)}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		if s.keyboard, err = term.MakeRaw(int(os.Stdin.Fd())); err != nil {
			return nil, err
		}
		go awaitQuitKey(quit)
	}
	// This would end the process with the terminal still taken.
	ended, unwatch := signal.NotifyContext(context.Background(), syscall.SIGQUIT)
	keep := context.AfterFunc(ended, quit)
	s.unwatch = func() { keep(); unwatch(); signal.Stop(s.resized) }
	signal.Notify(s.resized, syscall.SIGWINCH)
	_, _ = os.Stdout.WriteString(enterScreen) // show reports a terminal that has gone
	return s, nil
}

func awaitQuitKey(quit func()) {
	defer quit()
	for keys := make([]byte, 64); ; {
		if n, err := os.Stdin.Read(keys); err != nil || bytes.ContainsAny(keys[:n], quitKeys) {
			return
		}
	}
}

func (s *screen) redraws() <-chan os.Signal { return s.resized }

func (s *screen) show(h *history) error {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width < 2 || height < 1 {
		width, height = 80, 24
	}
	width-- // erasing from the last column would take its character too
	lines := h.render(width)
	lines[0] = clip(lines[0]+"  (q quits)", width)
	_, err = os.Stdout.WriteString(cursorHome + strings.Join(fitHeight(lines, width, height), eraseLine+"\r\n") + eraseBelow)
	return err
}

// close has nobody to tell if the terminal has gone.
func (s *screen) close() {
	_, _ = os.Stdout.WriteString(leaveScreen)
	if s.keyboard != nil {
		_ = term.Restore(int(os.Stdin.Fd()), s.keyboard)
	}
	s.unwatch()
}

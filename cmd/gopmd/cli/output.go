package cli

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/eal"
)

// textOutput keeps all that is written to it from commanding a terminal.
type textOutput struct{ w io.Writer }

func (o textOutput) Write(text []byte) (int, error) {
	if _, err := io.WriteString(o.w, eal.Printable(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}

// lineOutput keeps each write on one line, so that a peer's text cannot forge a log entry.
type lineOutput struct{ w io.Writer }

func (o lineOutput) Write(line []byte) (int, error) {
	_, err := fmt.Fprintln(o.w, strings.ReplaceAll(strings.TrimSuffix(string(line), "\n"), "\n", `\n`))
	return len(line), err
}

var secretKey = regexp.MustCompile(`(?i)\b(\w*(?:secret|key|token) *=)([^,]+)`)

// withoutSecrets hides the values of the secret device keys in args, which an
// error may repeat if a device was given in the wrong place.
func withoutSecrets(message string, args []string) string {
	for _, arg := range args {
		for _, found := range secretKey.FindAllStringSubmatch(arg, -1) {
			// The value may also have been quoted or cut short.
			echo := regexp.MustCompile(regexp.QuoteMeta(found[1]) + `(?:\\.|[^,"\n])*`)
			message = echo.ReplaceAllLiteralString(message, found[1]+"...")
		}
	}
	return message
}

// outputPatience is how long a command that has finished waits for a blocked output.
const outputPatience = 2 * time.Second

// impatientOutput fails a write that takes over outputPatience, and all after it.
type impatientOutput struct {
	w       io.Writer
	blocked error
	// finished, if it is set, is when the time starts to count. Until then a write just waits.
	finished <-chan struct{}
}

func (o *impatientOutput) Write(data []byte) (int, error) {
	if o.blocked != nil {
		return 0, o.blocked
	}
	text, done := string(data), make(chan error, 1)
	go func() {
		_, err := io.WriteString(o.w, text)
		done <- err
	}()
	if o.finished != nil {
		select {
		case err := <-done:
			done <- err
		case <-o.finished:
		}
	}
	select {
	case err := <-done:
		if err != nil {
			return 0, err
		}
		return len(data), nil
	case <-time.After(outputPatience):
		o.blocked = fmt.Errorf("the results were not printed, as nothing read them for %v", outputPatience)
		return 0, o.blocked
	}
}

// messageOutput is standard error, made safe to write to from a worker. A write
// normally returns once it is done. While the reader is stalled, messages wait
// in a queue instead, and past its length they are counted and dropped.
type messageOutput struct {
	queue   chan message
	stalled atomic.Bool
	dropped atomic.Int64
}

type message struct {
	text    string
	written chan struct{}
}

func newMessageOutput(w io.Writer) *messageOutput {
	o := &messageOutput{queue: make(chan message, 4096)}
	go func() {
		for m := range o.queue {
			_, _ = io.WriteString(w, m.text) // there is nowhere to report a failure
			if len(o.queue) == 0 {
				if n := o.dropped.Swap(0); n > 0 {
					fmt.Fprintf(w, "gopmd: %d messages were dropped while standard error was blocked\n", n)
				}
				o.stalled.Store(false)
			}
			close(m.written)
		}
	}()
	return o
}

func (o *messageOutput) Write(text []byte) (int, error) {
	const patience = 100 * time.Millisecond
	m := message{string(text), make(chan struct{})}
	select {
	case o.queue <- m:
	default:
		o.dropped.Add(1)
		return len(text), nil
	}
	if !o.stalled.Load() {
		select {
		case <-m.written:
		case <-time.After(patience):
			o.stalled.Store(true)
		}
	}
	return len(text), nil
}

// flush waits for the queued messages, for outputPatience at most.
func (o *messageOutput) flush() {
	last, limit := message{written: make(chan struct{})}, time.After(outputPatience)
	if !o.stalled.Load() {
		return
	}
	select {
	case o.queue <- last:
	case <-limit:
		return
	}
	select {
	case <-last.written:
	case <-limit:
	}
}

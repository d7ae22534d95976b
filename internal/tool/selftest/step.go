package selftest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/regexdev"
)

const (
	// answerTime is how long a device has for what should take microseconds.
	answerTime = 10 * time.Second
	// graceTime is how long a step that was told to stop has for tidying up.
	graceTime = 5 * time.Second
	maxLines  = 200
)

// skip is the error of a step that does not apply.
type skip string

func (s skip) Error() string { return string(s) }

const errInterrupted = skip("interrupted")

// lines keeps the last of the lines written to it. Any goroutine may use it.
type lines struct {
	mu   sync.Mutex
	kept []string
}

func (l *lines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.kept = append(l.kept, strings.Split(strings.TrimSpace(string(p)), "\n")...)
	l.kept = l.kept[max(0, len(l.kept)-maxLines):]
	return len(p), nil
}

func (l *lines) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.kept)
}

// step is what a check works with, on a goroutine that may outlive its time.
type step struct {
	*runner
	ctx        context.Context // ends with the step's time
	target     *target
	notes, log *lines
}

// note adds a line to the step's entry in the report.
func (s *step) note(format string, args ...any) { fmt.Fprintf(s.notes, format, args...) }

// noteLimits notes a device's capabilities under their JSON names, which stay the same.
func noteLimits[T rdma.Capabilities | regexdev.Capabilities](s *step, capabilities T) {
	text, _ := json.Marshal(capabilities) // plain fields cannot fail
	s.note("%s", text)
}

// quiet returns a step whose notes are dropped, for work that has been described.
func (s *step) quiet() *step {
	quiet := *s
	quiet.notes = new(lines)
	return &quiet
}

// newRuntime returns a runtime that logs to the step. With --sim it has new models.
func (s *step) newRuntime() (*eal.Runtime, error) {
	logger := zerolog.New(s.log).Level(zerolog.DebugLevel)
	config := s.EAL
	config.Logger, config.LogLevels = &logger, nil
	return eal.Init(config)
}

// await polls until done reports true or an error. It gives up early enough for
// the step to say what is missing, and to tidy up.
func (s *step) await(what string, done func() (bool, error)) error {
	patience := min(answerTime, s.Timeout/2)
	for start := time.Now(); ; time.Sleep(50 * time.Microsecond) {
		late := time.Since(start) > patience
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := s.ctx.Err(); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if late {
			return fmt.Errorf("waited %v for %s", patience, what)
		}
	}
}

// execute runs one check and records it. If the check did not return, finished
// is false, and its goroutine still owns whatever it was given.
func (r *runner) execute(t *target, id, name string, log *lines, check func(*step) error) (result string, finished bool) {
	ctx, cancel := context.WithTimeout(r.ctx, r.Timeout)
	defer cancel()
	s := &step{runner: r, ctx: ctx, target: t, notes: new(lines), log: log}
	start := time.Now()
	var err error = errInterrupted
	if finished = true; r.ctx.Err() == nil {
		if r.Progress != nil {
			fmt.Fprintf(r.Progress, "%s: %s %s\n", t.Name, id, name)
		}
		finished, err = s.guard(check)
	}
	return r.record(t, Step{ID: id, Name: name, Seconds: time.Since(start).Seconds(), Notes: s.notes.all(), Log: log.all()}, err), finished
}

// guard calls check, and turns a panic or a hang into an error.
func (s *step) guard(check func(*step) error) (finished bool, err error) {
	done := make(chan error, 1)
	go func() {
		debug.SetPanicOnFault(true)
		defer func() {
			if cause := recover(); cause != nil {
				fmt.Fprintf(s.log, "%s", debug.Stack())
				done <- fmt.Errorf("panic: %v", cause)
			}
		}()
		done <- check(s)
	}()
	select {
	case err = <-done:
		finished = true
	case <-s.ctx.Done():
		select {
		case err = <-done:
			finished = true
		case <-time.After(min(graceTime, s.Timeout)):
			logStacks(s.log)
			err = fmt.Errorf("it hung: no result within %v", s.Timeout)
		}
	}
	if s.runner.ctx.Err() != nil && (!finished || errors.Is(err, context.Canceled)) {
		err = errInterrupted
	}
	return finished, err
}

// logStacks shows where steps are stuck.
func logStacks(log *lines) {
	all := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		if strings.Contains(stack, "(*step).guard.func") {
			fmt.Fprint(log, stack)
		}
	}
}

// record adds a step to the report, with nothing private left in it.
func (r *runner) record(t *target, entry Step, err error) (result string) {
	var reason skip
	switch {
	case err == nil:
		entry.Result, entry.Log = resultPass, nil
	case errors.As(err, &reason):
		entry.Result, entry.Reason, entry.Log = resultSkipped, string(reason), nil
	default:
		entry.Result, entry.Reason = resultFail, strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	entry.Reason = r.scrub.text(entry.Reason)
	for _, texts := range [][]string{entry.Notes, entry.Log} {
		for i := range texts {
			texts[i] = r.scrub.text(texts[i])
		}
	}
	t.Steps = append(t.Steps, entry)
	return entry.Result
}

// pattern returns n bytes that depend on seed alone.
func pattern(seed, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // it cannot fail
	return data
}

// compare says where got first differs from want. It shows no bytes, as they may
// be an address or somebody else's data.
func compare(what string, got, want []byte) error {
	if len(got) != len(want) {
		return fmt.Errorf("%s has %d bytes, not %d", what, len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			return fmt.Errorf("%s is wrong from byte %d of %d", what, i, len(want))
		}
	}
	return nil
}

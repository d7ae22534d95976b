// Package usage marks the errors that are mistakes on a command line, so that a
// program can tell them from failures, and keeps what users typed safe to show.
package usage

import "errors"

// Err is what every mistake matches. Package eal exports it as ErrUsage.
var Err = errors.New("usage")

type mistake struct{ error }

func (mistake) Is(target error) bool { return target == Err }

func (m mistake) Unwrap() error { return m.error }

// Mark returns err, with its text made [Printable], as a mistake. Nil stays nil.
func Mark(err error) error {
	if err == nil {
		return nil
	}
	return mistake{Escape(err)}
}

// Is reports whether err is or wraps a mistake.
func Is(err error) bool { return errors.Is(err, Err) }

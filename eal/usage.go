package eal

import "errors"

// ErrUsage is matched, with [errors.Is], by errors that are mistakes on a command
// line rather than failures: a bad EAL option, an unknown driver, a device's unknown
// key. Its text is "usage", so a program can report its own mistakes with
//
//	fmt.Errorf("%w: myapp [EAL options] -- FILE", eal.ErrUsage)
var ErrUsage = errors.New("usage")

type mistake struct{ error }

func (mistake) Is(target error) bool { return target == ErrUsage }

func (m mistake) Unwrap() error { return m.error }

// UsageError returns an error that has the text of err, made [Printable], and that
// matches both err and [ErrUsage]. Nil stays nil.
func UsageError(err error) error {
	if err == nil {
		return nil
	}
	return mistake{escape(err)}
}

// ExitStatus returns the customary status for a program that ends with err: 0 for
// nil, 2 if it matches [ErrUsage], and otherwise 1.
func ExitStatus(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrUsage):
		return 2
	}
	return 1
}

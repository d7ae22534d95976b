package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gopmd/gopmd/flow"
)

const (
	maxCommandLen  = flow.MaxTextLen
	maxCommandFile = 16 << 20
	maxNesting     = 8
)

var (
	// errBadLine is wrapped by the errors after which more commands can be read.
	errBadLine = errors.New("the line cannot be read")
	errTooLong = fmt.Errorf("a command is longer than the limit of %d KiB: write one command a line", maxCommandLen>>10)
)

// statement is the words of one command.
type statement struct {
	words []string
	line  int // on which it starts
}

// statements makes lines into commands. It leaves out comments, blank lines and
// a pasted prompt, and joins a line that ends in a backslash to the next.
type statements struct {
	readLine func(continued bool) (string, error)
	line     int
}

// next returns io.EOF after the last command. With any other error, s has the line's number.
func (r *statements) next() (s statement, _ error) {
	for length, continued := 0, false; continued || len(s.words) == 0; {
		if r.line++; !continued {
			s.line, length = r.line, 0
		}
		text, err := r.readLine(continued)
		if continued && errors.Is(err, io.EOF) {
			err = errors.New("the input ends after a backslash, in the middle of a command")
		}
		if err != nil {
			return s, err
		}
		if length += len(text); length > maxCommandLen {
			return s, errTooLong
		}
		text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
		if strings.ContainsAny(text, "\x00\r") {
			return s, fmt.Errorf("%w, as it is not text: save commands as UTF-8, with LF or CRLF line ends", errBadLine)
		}
		text, _, _ = strings.Cut(text, "#")
		text, continued = strings.CutSuffix(strings.TrimSpace(text), `\`)
		words := strings.Fields(text)
		if len(words) > 0 && strings.EqualFold(words[0]+" ", promptText) {
			words = words[1:]
		}
		s.words = append(s.words, words...)
	}
	return s, nil
}

// linesOf returns a function that reads one line, and io.EOF after the last.
func linesOf(r io.Reader) func(bool) (string, error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxCommandLen+len("\r\n"))
	return func(bool) (string, error) {
		switch more, err := lines.Scan(), lines.Err(); {
		case more:
			return lines.Text(), nil
		case errors.Is(err, bufio.ErrTooLong):
			return "", errTooLong
		case err != nil:
			return "", err
		}
		return "", io.EOF
	}
}

// commandFile is a file of commands, whose statements read fills in.
type commandFile struct {
	path       string
	echo       bool
	statements []statement
}

// read also checks the words of each command, but for its arguments.
func (f *commandFile) read() error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxCommandFile+1))
	if err != nil {
		return err
	}
	if len(text) > maxCommandFile {
		return fmt.Errorf("%s is larger than the limit of %d MiB for a file of commands", f.path, maxCommandFile>>20)
	}
	for input := (statements{readLine: linesOf(bytes.NewReader(text))}); ; {
		s, err := input.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, _, err = findCommand(s.words)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", f.path, s.line, err)
		}
		f.statements = append(f.statements, s)
	}
}

func (p *prompt) load(args []string) error {
	if p.loading == maxNesting {
		return fmt.Errorf("files load each other more than %d deep", maxNesting)
	}
	p.loading++
	defer func() { p.loading-- }()
	file := commandFile{path: strings.Join(args, " ")}
	if err := file.read(); err != nil {
		return err
	}
	return p.runFile(file)
}

package eal

import (
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/rs/zerolog"
)

// Logger returns the runtime's logger, labelled with a component and set to
// that component's level.
func (rt *Runtime) Logger(component string) zerolog.Logger {
	if rt.config.Logger == nil {
		return zerolog.Nop()
	}
	logger := rt.config.Logger.With().Str("component", component).Logger()
	for _, l := range rt.config.LogLevels {
		if matched, _ := l.match(component); matched {
			logger = logger.Level(l.Level)
		}
	}
	return logger
}

func (l LogLevel) match(component string) (bool, error) {
	if len(l.Pattern) < 2 || !strings.HasPrefix(l.Pattern, "/") || !strings.HasSuffix(l.Pattern, "/") {
		return path.Match(l.Pattern, component)
	}
	expression, err := regexp.Compile(l.Pattern[1 : len(l.Pattern)-1])
	if err != nil {
		return false, err
	}
	return expression.MatchString(component) || !strings.HasPrefix(component, "pmd.") && expression.MatchString("lib."+component), nil
}

func (l LogLevel) check() error {
	if _, err := l.match(""); err != nil {
		return fmt.Errorf("log pattern %q: %w; write it as in pmd.net.*", l.Pattern, err)
	}
	return nil
}

type namedLevel struct {
	name  string
	level zerolog.Level
}

// logLevels has DPDK's levels by number (rte_log.h), and then one of zerolog's.
var logLevels = []namedLevel{
	{"off", zerolog.Disabled},
	{"emergency", zerolog.FatalLevel}, {"alert", zerolog.FatalLevel}, {"critical", zerolog.FatalLevel},
	{"error", zerolog.ErrorLevel}, {"warning", zerolog.WarnLevel}, {"notice", zerolog.WarnLevel},
	{"info", zerolog.InfoLevel}, {"debug", zerolog.DebugLevel},
	{"trace", zerolog.TraceLevel},
}

// parseLogLevel reads LEVEL, GLOB:LEVEL or REGEXP,LEVEL. As in DPDK, a level is
// the start of a name, or a number, of which any above 8 means 8.
func parseLogLevel(text string) (LogLevel, error) {
	text = strings.ToLower(text)
	l := LogLevel{Pattern: "*"}
	if i := strings.LastIndexAny(text, ":,"); i >= 0 {
		pattern := strings.TrimSpace(text[:i])
		l.Pattern = strings.TrimPrefix(pattern, "lib.") // DPDK calls its libraries lib.eal and lib.ethdev
		if text[i] == ',' && !strings.HasPrefix(pattern, "*") {
			l.Pattern = "/" + pattern + "/"
		}
		text = text[i+1:]
	}
	text = strings.TrimSpace(text)
	index := slices.IndexFunc(logLevels, func(known namedLevel) bool { return text != "" && strings.HasPrefix(known.name, text) })
	if n, err := parseInt(text, true); err == nil {
		index = min(n, 8)
	}
	if index < 0 {
		return l, fmt.Errorf("unknown level %q: use off, error, warning, info, debug, trace or 1 to 8", text)
	}
	l.Level = logLevels[index].level
	return l, l.check()
}

// terminal keeps each log entry to one line that a terminal only shows.
type terminal struct{ out io.Writer }

func (t terminal) Write(entry []byte) (int, error) {
	line := strings.ReplaceAll(strings.TrimSuffix(string(entry), "\n"), "\n", `\n`)
	_, err := io.WriteString(t.out, Printable(line)+"\n")
	return len(entry), err
}

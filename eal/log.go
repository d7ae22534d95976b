package eal

import (
	"fmt"
	"path"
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
		if matched, _ := path.Match(l.Pattern, component); matched {
			logger = logger.Level(l.Level)
		}
	}
	return logger
}

func (l LogLevel) check() error {
	if _, err := path.Match(l.Pattern, ""); err != nil {
		return fmt.Errorf("log pattern %q: %w; write it as in pmd.net.*", l.Pattern, err)
	}
	return nil
}

// logLevels has DPDK's names and numbers (rte_log.h), and zerolog's names.
var logLevels = map[string]zerolog.Level{
	"0": zerolog.Disabled, "off": zerolog.Disabled,
	"1": zerolog.FatalLevel, "emerg": zerolog.FatalLevel, "emergency": zerolog.FatalLevel,
	"2": zerolog.FatalLevel, "alert": zerolog.FatalLevel,
	"3": zerolog.FatalLevel, "crit": zerolog.FatalLevel, "critical": zerolog.FatalLevel,
	"4": zerolog.ErrorLevel, "err": zerolog.ErrorLevel, "error": zerolog.ErrorLevel,
	"5": zerolog.WarnLevel, "warn": zerolog.WarnLevel, "warning": zerolog.WarnLevel,
	"6": zerolog.WarnLevel, "notice": zerolog.WarnLevel,
	"7": zerolog.InfoLevel, "info": zerolog.InfoLevel,
	"8": zerolog.DebugLevel, "debug": zerolog.DebugLevel,
	"trace": zerolog.TraceLevel,
}

// parseLogLevel reads LEVEL, PATTERN:LEVEL or PATTERN,LEVEL.
func parseLogLevel(text string) (LogLevel, error) {
	text = strings.ToLower(text)
	l := LogLevel{Pattern: "*"}
	if i := strings.LastIndexAny(text, ":,"); i >= 0 {
		// DPDK calls its libraries lib.eal and lib.ethdev.
		l.Pattern, text = strings.TrimPrefix(strings.TrimSpace(text[:i]), "lib."), text[i+1:]
	}
	var known bool
	if l.Level, known = logLevels[strings.TrimSpace(text)]; !known {
		return l, fmt.Errorf("unknown level %q: use off, error, warning, info, debug, trace or 1 to 8", text)
	}
	return l, l.check()
}

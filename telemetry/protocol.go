package telemetry

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/internal/monitor/rundir"
)

// The limits are DPDK's (lib/telemetry/telemetry.c), which clients count on.
const (
	maxRequest = 1023
	maxName    = 55
)

var (
	validName   = regexp.MustCompile(`^/[A-Za-z0-9_/]*$`)
	errNotFound = errors.New("nothing has that name or number")
)

type command struct {
	help string
	run  func(params string) ([]byte, error) // returns JSON
}

func newCommand[T any](help string, f func(params string) (T, error)) command {
	return command{help, func(params string) ([]byte, error) {
		value, err := f(params)
		if err != nil {
			return nil, err
		}
		return json.Marshal(value)
	}}
}

// Handle adds a command, whose name is a slash and up to 54 letters, digits,
// underscores and slashes. Begin it with the program's name, as in
// "/myapp/sessions", to keep clear of built-in commands, present and future.
//
// The request "NAME,PARAMS" calls f with PARAMS, on a goroutine of that client.
// The reply is f's result as [json.Marshal] encodes it, or null if f fails or
// panics. "gopmd query" gets a reply of any length; docs/telemetry.md has the limit
// for DPDK's clients.
func Handle[T any](s *Server, name, help string, f func(params string) (T, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, taken := s.commands[name]; {
	case len(name) > maxName || !validName.MatchString(name):
		return fmt.Errorf("telemetry: command %.80q: write a slash and up to %d letters, digits, underscores and slashes", name, maxName-1)
	case taken || name == rundir.PartsRequest:
		return fmt.Errorf("telemetry: command %q exists already: choose another name", name)
	case f == nil:
		return fmt.Errorf("telemetry: command %q has no function", name)
	}
	s.commands[name] = newCommand(help, f)
	return nil
}

func (s *Server) find(name string) (command, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, found := s.commands[name]
	return c, found
}

func (s *Server) answer(request string) reply {
	name, params, _ := strings.Cut(strings.TrimPrefix(request, "\ufeff"), ",")
	name = strings.TrimSpace(name)
	key, _ := json.Marshal(name[:min(len(name), maxName+1)]) // any string can be encoded
	value, err := s.call(name, strings.TrimSpace(params))
	if err != nil {
		s.log.Debug().Err(err).Msgf("request %q failed", request)
		value = []byte("null")
	}
	return reply{key, value}
}

func (s *Server) call(name, params string) (value []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			s.log.Error().Err(err).Bytes("stack", debug.Stack()).Msgf("command %q failed", name)
		}
	}()
	c, found := s.find(name)
	if !found {
		return nil, errNotFound
	}
	return c.run(params)
}

func (s *Server) builtIn() map[string]command {
	return map[string]command{
		"/":     newCommand("Lists the commands", s.commandList),
		"/info": newCommand("Gives the version, the process and the size of the longest reply", s.programInfo),
		"/help": {helpHelp, s.help},

		"/ethdev/list":        newCommand("Lists the numbers of the ports", s.portList),
		"/ethdev/info":        portCommand(s, "Describes a port. Parameters: port number", describePort),
		"/ethdev/link_status": portCommand(s, "Gives the state of a port's link. Parameters: port number", describeLink),
		"/ethdev/stats":       portCommand(s, "Gives a port's basic counters. Parameters: port number", s.basicCounters),
		"/ethdev/xstats": portCommand(s, "Gives a port's counters, with drops by reason. Parameters: port number[,hide_zero=true]",
			s.extendedCounters),
		"/ethdev/flow_rules": portCommand(s, "Lists a port's flow rules and their counts. Parameters: port number[,first id[,how many]]", listRules),

		"/mempool/list": newCommand("Lists the names of the pools", s.poolList),
		"/mempool/info": newCommand("Describes a pool and counts its free buffers. Parameters: pool name", s.poolInfo),

		"/eal/counters": newCommand("Lists the program's own counters and drop reasons. Parameters: [first id]", s.programCounters),

		"/eal/lcore/list":  newCommand("Lists the workers by their CPUs", s.workerList),
		"/eal/lcore/info":  newCommand("Describes a worker. Parameters: its CPU", s.workerInfo),
		"/eal/lcore/usage": newCommand("Gives each worker's watched and busy nanoseconds", s.workerUsage),
	}
}

func (s *Server) commandList(string) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.commands)), nil
}

const helpHelp = "Explains a command. Parameters: its name"

func (s *Server) help(name string) ([]byte, error) {
	if name == "" {
		return json.Marshal(helpHelp)
	}
	c, found := s.find(name)
	if !found {
		return nil, errNotFound
	}
	return json.Marshal(map[string]string{name: c.help})
}

type program struct {
	Version      string `json:"version"`
	PID          int    `json:"pid"`
	MaxOutputLen int    `json:"max_output_len"`
}

func (s *Server) programInfo(string) (program, error) {
	p := program{Version: "gopmd", PID: os.Getpid(), MaxOutputLen: s.maxMessage}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == "github.com/gopmd/gopmd" {
				p.Version = strings.TrimSpace("gopmd " + m.Version)
			}
		}
	}
	return p, nil
}

// greeting is what a client is sent unasked.
func (s *Server) greeting() []byte {
	text, _ := newCommand("", s.programInfo).run("") // it cannot fail
	return text
}

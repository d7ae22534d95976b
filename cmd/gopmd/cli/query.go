package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gopmd/gopmd/eal"
)

// maxQuery is as much of a request as DPDK and gopmd read.
const maxQuery = 1023

func queryCommand() *cobra.Command {
	var program target
	cmd := &cobra.Command{
		Use:     "query [options] [REQUEST...]",
		Aliases: []string{"telemetry"},
		Short:   "Send telemetry requests to a running gopmd or DPDK program",
		Long: `Send telemetry requests to a running gopmd or DPDK program, and print each reply
as JSON. A REQUEST is /COMMAND[,PARAMETERS]. Without one, requests are read from
a pipe or a file on standard input, one on each line; if there are none, the
program's commands are listed.`,
		Example: `  gopmd query
  gopmd query /ethdev/xstats,0
  gopmd query --file-prefix edge /ethdev/stats,0 /ethdev/stats,1 | jq '.[].ipackets'`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, quit := context.WithCancel(cmd.Context())
			defer quit()
			p, err := dialPeer(ctx, program.prefix, program.instance)
			if err != nil {
				return err
			}
			q := &querier{peer: p, out: cmd.OutOrStdout(), indent: term.IsTerminal(int(os.Stdout.Fd()))}
			done := make(chan error, 1)
			go func() { done <- q.run(args, os.Stdin) }()
			select {
			case err = <-done:
				return err
			case <-ctx.Done(): // standard input may block for ever
				return errors.New("interrupted")
			}
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return eal.UsageError(err) })
	cmd.Flags().SortFlags = false
	program.addFlags(cmd.Flags())
	return cmd
}

type querier struct {
	*peer
	out      io.Writer
	indent   bool
	asked    int
	refusals []error // which do not stop later requests
}

func (q *querier) run(args []string, in *os.File) error {
	if len(args) > 0 {
		q.sendWords(args)
	} else if info, err := in.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 {
		q.sendLines(in)
	}
	if q.asked == 0 && q.err == nil {
		q.listCommands()
	}
	return errors.Join(append(q.refusals, q.err)...)
}

// sendWords takes a word that does not begin with a slash for a parameter of the request before it.
func (q *querier) sendWords(words []string) {
	request := words[0]
	for _, word := range words[1:] {
		if strings.HasPrefix(word, "/") && strings.Trim(request, "/, ") != "help" {
			q.send(request)
			request = word
		} else {
			request = strings.TrimSuffix(request, ",") + "," + strings.TrimPrefix(word, ",")
		}
	}
	q.send(request)
}

func (q *querier) sendLines(in io.Reader) {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	for q.err == nil && lines.Scan() {
		if line := strings.TrimSpace(lines.Text()); strings.EqualFold(line, "quit") { // as scripts for dpdk-telemetry.py may end
			return
		} else if line != "" && line[0] != '#' {
			q.send(line)
		}
	}
	if err := lines.Err(); err != nil {
		q.err = fmt.Errorf("reading requests, one on each line, from standard input: %w", err)
	}
}

func (q *querier) send(request string) {
	q.asked++
	command, params := strings.TrimSpace(request), ""
	if end := strings.IndexAny(command, ", \t"); end >= 0 {
		command, params = command[:end], strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(command[end:]), ","))
	}
	command = "/" + strings.TrimPrefix(command, "/")
	if request = command; params != "" {
		request += "," + params
	}
	if len(request) > maxQuery {
		q.refusals = append(q.refusals, fmt.Errorf("%.80q has %d bytes, and a request may have %d", request, len(request), maxQuery))
		return
	}
	var reply json.RawMessage
	if exchange(q.peer, request, &reply); q.err != nil {
		return
	}
	var text bytes.Buffer
	if q.err = json.Compact(&text, reply); q.indent {
		text.Reset()
		q.err = json.Indent(&text, bytes.TrimSpace(reply), "", "  ")
	}
	if q.err == nil {
		_, q.err = fmt.Fprintln(q.out, &text)
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(reply, &members) // what is not an object has no null member
	for _, value := range members {
		if string(value) == "null" {
			q.refusals = append(q.refusals, q.explainNull(request, command))
		}
	}
}

func (q *querier) help(command string) string {
	return ask[map[string]string](q.peer, "/help", command)[command]
}

func (q *querier) explainNull(request, command string) error {
	if help := q.help(command); help != "" {
		return fmt.Errorf("%.80q failed, perhaps for a missing or wrong parameter. Its help is: %s", request, escaped(help))
	}
	return fmt.Errorf(`the program has no command %.80q: "gopmd query" lists those that it has`, command)
}

func (q *querier) listCommands() {
	commands, width := ask[[]string](q.peer, "/", ""), 0
	for _, command := range commands {
		width = max(width, len(escaped(command)))
	}
	for _, command := range commands {
		if help := q.help(command); q.err == nil {
			_, q.err = fmt.Fprintf(q.out, "%-*s  %s\n", width, escaped(command), escaped(help))
		}
	}
}

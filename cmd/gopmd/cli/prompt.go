package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capio"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// promptText is testpmd's, because that is what scripts wait for.
const promptText = "testpmd> "

// promptOptions say where fwd takes commands from.
type promptOptions struct {
	interactive, autoStart bool
	files                  []commandFile
}

func (o *promptOptions) addFlags(f *pflag.FlagSet) {
	add := func(echo bool) func(string) error {
		return func(path string) error {
			o.files = append(o.files, commandFile{path: path, echo: echo})
			return nil
		}
	}
	f.BoolVarP(&o.interactive, "interactive", "i", false, `take testpmd's commands at a prompt, and forward only after "start"`)
	f.BoolVarP(&o.autoStart, "auto-start", "a", false, `with -i, forward without waiting for "start"`)
	f.Func("cmdline-file", "first run the commands in `FILE`, with or without -i; repeat it for each file", add(true))
	f.Func("cmdline-file-noecho", "as --cmdline-file, without showing the commands in `FILE`", add(false))
}

func (o *promptOptions) given() bool { return o.interactive || len(o.files) > 0 }

// prompt carries out testpmd's commands, one at a time. Those that set something
// change the options that it was started with.
type prompt struct {
	options  *fwdOptions
	flags    *pflag.FlagSet
	console  *console // nil without -i
	results  io.Writer
	messages io.Writer

	ctx  context.Context
	quit context.CancelFunc

	mu     sync.Mutex // for these two, as a trace prints as well
	out    *impatientOutput
	outErr error

	rt       *eal.Runtime
	session  *forward.Session
	ports    []*promptPort
	run      *forwarding    // nil unless between "start" and "stop"
	counted  []int          // the ports of the latest run
	failures []error        // of the runs
	depths   map[string]int // from "port config all rxd" and "txd"
	verbose  int
	loading  int // how many files are open, one within another
}

// promptPort is a port, and what the commands remember of it.
type promptPort struct {
	*ethdev.Port
	number   int
	isolated bool
	rules    []numberedRule // in ascending order
	vlans    []uint16
	trace    *trace

	cleared  snapshot     // at "clear port stats"
	runStart ethdev.Stats // at "start" or "clear fwd stats"
	shown    snapshot     // at the last "show port stats"
}

// newPrompt reads the command files, so that a mistake in one ends the program
// before it has opened a port. It returns nil if there are to be no commands.
func (o *fwdOptions) newPrompt(cmd *cobra.Command, config *eal.Config, results *impatientOutput) (*prompt, error) {
	if !o.commands.given() {
		return nil, nil
	}
	for i := range o.commands.files {
		if err := o.commands.files[i].read(); err != nil {
			return nil, err
		}
	}
	p := &prompt{options: o, flags: cmd.Flags(), results: results, messages: cmd.ErrOrStderr(), depths: map[string]int{}}
	screen := os.Stdout
	if o.json || results.w != cmd.OutOrStdout() {
		screen = os.Stderr
	}
	p.out = &impatientOutput{w: textOutput{screen}}
	if !o.commands.interactive {
		return p, nil
	}
	if name := readerOfStdin(config.Devices); name != "" {
		return nil, fmt.Errorf("%s reads packets from standard input, where -i reads commands: give them with --cmdline-file", name)
	}
	p.console = newConsole(screen, p.printf)
	if p.console.editor != nil {
		p.out.w = textOutput{p.console}
		if p.console.shows(os.Stderr) { // so that a message does not land in the line being typed
			p.messages = textOutput{newMessageOutput(p.console)}
			logTo(config, p.messages)
		}
	}
	return p, nil
}

func readerOfStdin(devices []string) string {
	stdin, _ := os.Stdin.Stat() // SameFile takes nil
	for _, device := range devices {
		args, err := eal.ParseDeviceArgs(device)
		if err != nil {
			continue // opening it reports that
		}
		for _, path := range args.Strings("rx_pcap") {
			if file, err := capio.Stat(path, false); err == nil && os.SameFile(file, stdin) {
				return args.Name()
			}
		}
	}
	return ""
}

// serve runs the command files, and then the prompt or else one run.
func (p *prompt) serve(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port) error {
	if p.console != nil && p.options.engine.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.options.engine.Duration)
		defer cancel()
	}
	p.ctx, p.quit = context.WithCancel(ctx)
	defer p.quit()
	p.rt, p.session, p.out.finished = rt, forward.NewSession(rt, ports), ctx.Done()
	for i, port := range ports {
		p.ports = append(p.ports, &promptPort{Port: port, number: i, isolated: p.options.ports.Isolated})
		for _, id := range port.RuleIDs() {
			p.ports[i].addRule(id)
		}
	}

	err := p.runAll()
	if p.run != nil {
		p.endRun(p.console != nil)
	}
	for _, port := range p.ports {
		port.endTrace()
	}
	if p.console != nil {
		p.printf("\nBye...\n")
	}
	if p.options.json || p.console == nil && (err == nil || p.counted != nil) {
		report, rulesErr := p.session.Report()
		err = errors.Join(err, rulesErr, p.options.writeReport(p.results, p.messages, report))
	}
	return errors.Join(err, errors.Join(p.failures...), p.outErr)
}

func (p *prompt) runAll() error {
	for _, file := range p.options.commands.files {
		if err := p.runFile(file); err != nil {
			return err
		}
	}
	if p.ctx.Err() != nil {
		return nil
	}
	if p.run == nil && (p.console == nil || p.options.commands.autoStart) {
		if err := p.start(nil); err != nil {
			return err
		}
	}
	if p.console == nil {
		<-p.run.ended
		return nil
	}
	return p.converse()
}

func (p *prompt) runFile(file commandFile) error {
	for _, s := range file.statements {
		if p.ctx.Err() != nil {
			break
		}
		if file.echo {
			p.printf("%s%s\n", promptText, strings.Join(s.words, " "))
		}
		if err := p.execute(s.words); err != nil {
			return fmt.Errorf("%s:%d: %w", file.path, s.line, err)
		}
	}
	return nil
}

// converse goes on after a command has failed. If no person is typing, it
// reports at the end that some did.
func (p *prompt) converse() error {
	if err := p.console.open(p.ctx); err != nil {
		return err
	}
	defer p.console.close()
	failed := 0
	for input := (statements{readLine: p.console.readLine}); p.ctx.Err() == nil; {
		s, err := input.next()
		if errors.Is(err, io.EOF) || p.ctx.Err() != nil {
			break
		}
		if err != nil && !errors.Is(err, errBadLine) {
			return fmt.Errorf("standard input:%d: %w", s.line, err)
		}
		if err == nil {
			err = p.execute(s.words)
		}
		if err != nil {
			failed++
			fmt.Fprintf(p.messages, "Error: %v\n", err)
		}
	}
	if failed > 0 && !p.console.typed {
		return fmt.Errorf("%d of the commands failed", failed)
	}
	return nil
}

func (p *prompt) execute(words []string) error {
	c, args, err := findCommand(words)
	if err != nil {
		return err
	}
	return c.run(p, args)
}

// printf ends the session if its output has failed. Any goroutine may call it.
func (p *prompt) printf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outErr == nil {
		if _, p.outErr = fmt.Fprintf(p.out, format, args...); p.outErr != nil {
			p.quit()
		}
	}
}

// portsNamed returns the port with some number, or every one for "all".
func (p *prompt) portsNamed(word string) ([]*promptPort, error) {
	if strings.EqualFold(word, "all") {
		return p.ports, nil
	}
	number, err := parseInt(word, 0, len(p.ports)-1)
	if err != nil {
		return nil, fmt.Errorf("there is no port %.64q: they are numbered 0 to %d", word, len(p.ports)-1)
	}
	return p.ports[number : number+1], nil
}

// onPorts makes a command of what is done to one port. Its first argument names
// the ports, and do gets the rest.
func onPorts(do func(p *prompt, port *promptPort, args []string) error) func(*prompt, []string) error {
	return func(p *prompt, args []string) error {
		ports, err := p.portsNamed(args[0])
		for _, port := range ports {
			if err := do(p, port, args[1:]); err != nil {
				return err
			}
		}
		return err
	}
}

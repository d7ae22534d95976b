package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/internal/tool/forward"
)

// forwarding is a run, from "start" to "stop". It may have ended by itself.
type forwarding struct {
	config forward.Config
	stop   context.CancelFunc
	ended  chan struct{} // closed once the two below are set
	report forward.Report
	err    error
}

// plan returns the configuration of the next run. Commands can change the mode,
// so with them the options that suit only a generator wait for one.
func (o *fwdOptions) plan() forward.Config {
	c := o.engine
	c.Depth = o.ports.Depth
	if o.commands.given() && c.Mode != forward.FlowGen {
		if c.Latency, c.LatencyWarmup = false, 0; c.Mode != forward.TxOnly {
			c.Rate = 0
		}
	}
	if o.commands.interactive {
		c.Duration, c.OutlastFiles = 0, true // the duration is the session's
	}
	return c
}

// nextRun returns the ports and configuration that "start" would use.
func (p *prompt) nextRun(txFirst bool) ([]int, forward.Config, error) {
	numbers, err := p.options.choice.among(len(p.ports))
	config := p.options.plan()
	config.Peers = maps.Clone(config.Peers)
	config.TxFirst = config.TxFirst || txFirst
	var ports []*promptPort
	for _, number := range numbers {
		ports = append(ports, p.ports[number])
	}
	config.Burst = cmp.Or(config.Burst, defaultBurst(config, ports))
	return numbers, config, cmp.Or(err, config.Check(len(p.ports)))
}

// start takes the number of opening bursts, if there are any.
func (p *prompt) start(args []string) error {
	if p.run != nil {
		return errors.New(`packet forwarding has already started: "stop" ends it`)
	}
	bursts := 0
	if len(args) > 0 {
		var err error
		if bursts, err = parseArgument(args[0], 0, math.MaxInt32-1); err != nil {
			return err
		}
	}
	numbers, config, err := p.nextRun(bursts > 0)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		if p.ports[number].Stopped() {
			return fmt.Errorf(`port %d is stopped: first give "port start %[1]d"`, number)
		}
	}
	config.MoreBursts = max(bursts-1, 0)
	engine, err := p.session.Next(numbers, config)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(p.ctx)
	run := &forwarding{config: config, stop: stop, ended: make(chan struct{})}
	p.run, p.counted = run, numbers
	p.restartRunStats()
	if p.console != nil {
		p.printStreams(numbers, config)
	}
	go func() {
		defer close(run.ended)
		run.report, run.err = runWatched(ctx, engine, p.options.statsPeriod, func(before, now forward.Report) { writeRates(p.messages, before, now) })
		if run.err != nil && ctx.Err() == nil && p.console != nil {
			fmt.Fprintf(p.messages, "Forwarding has failed, and \"stop\" shows its statistics: %v\n", run.err)
		}
	}()
	engine.AwaitStart(run.ended)
	return nil
}

// stop does not fail if nothing is running, as scripts often give it to make sure.
func (p *prompt) stop([]string) error {
	if p.run == nil {
		p.printf("Packet forwarding not started\n")
	} else {
		p.endRun(true)
	}
	return nil
}

func (p *prompt) endRun(show bool) {
	run := p.run
	run.stop()
	<-run.ended
	p.run = nil
	if run.err != nil && !slices.ContainsFunc(p.failures, func(known error) bool { return known.Error() == run.err.Error() }) {
		p.failures = append(p.failures, run.err)
	}
	for _, port := range p.ports {
		if port.trace != nil {
			port.trace.print()
		}
	}
	if !show {
		return
	}
	p.printRunStats()
	var text strings.Builder
	if run.report.Latency != nil {
		writeLatency(&text, run.report.Latency)
	}
	writeCaveats(&text, run.report)
	p.printf("%s\nDone.\n", &text)
}

// whileStopped keeps a command from being given during a run.
func whileStopped(command func(*prompt, []string) error) func(*prompt, []string) error {
	return func(p *prompt, args []string) error {
		if p.run != nil {
			return errors.New(`packets are being forwarded: first give "stop"`)
		}
		return command(p, args)
	}
}

func (p *prompt) sleep(args []string) error {
	var span time.Duration
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	timeFlag(f, &span, "time", "")
	if err := f.Lookup("time").Value.Set(args[0]); err != nil {
		return badArgument(args[0], err)
	}
	select {
	case <-time.After(span):
	case <-p.ctx.Done():
	}
	return nil
}

// set does what an option does on the command line, after prepare if that is
// not nil. If the result is wrong, it changes nothing.
func (p *prompt) set(option, value string, prepare func()) error {
	engine, choice := p.options.engine, p.options.choice
	if p.options.engine.Peers = maps.Clone(engine.Peers); prepare != nil {
		prepare()
	}
	err := badArgument(value, p.flags.Lookup(option).Value.Set(value))
	if err == nil {
		_, _, err = p.nextRun(false)
	}
	if err != nil {
		p.options.engine, p.options.choice = engine, choice
	} else if p.run != nil {
		p.printf("This takes effect at the next \"start\".\n")
	}
	return err
}

// setOption returns a command whose arguments are the parts of an option's value.
func setOption(option, answer string) func(*prompt, []string) error {
	return func(p *prompt, args []string) error {
		value := commaList(args)
		err := p.set(option, value, nil)
		if err == nil && answer != "" {
			p.printf(answer+"\n", value)
		}
		return err
	}
}

// commaList joins words that commas, spaces or both have parted.
func commaList(words []string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.Join(words, " "), ",", " ")), ",")
}

func setMode(retry bool) func(*prompt, []string) error {
	return func(p *prompt, args []string) error {
		err := p.set("forward-mode", args[0], func() { p.options.engine.Retry = retry })
		if err == nil {
			p.printf("Set %s packet forwarding mode%s\n", p.options.engine.Mode, map[bool]string{true: " with retry"}[retry])
		}
		return err
	}
}

func choosePorts(option string) func(*prompt, []string) error {
	return func(p *prompt, args []string) error {
		value := commaList(args)
		if option == "portmask" { // the command's is decimal without 0x, unlike the option's
			mask, err := strconv.ParseUint(value, 0, 64)
			if err != nil {
				return badArgument(value, errors.New("give a mask, as in 0x3"))
			}
			value = fmt.Sprintf("%#x", mask)
		}
		return p.set(option, value, func() { p.options.choice.count = 0 })
	}
}

func parseArgument(word string, lowest, highest int) (int, error) {
	n, err := parseInt(word, lowest, highest)
	return n, badArgument(word, err)
}

// badArgument adds the word to an error. Nil stays nil.
func badArgument(word string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("bad argument %.64q: %w", word, err)
}

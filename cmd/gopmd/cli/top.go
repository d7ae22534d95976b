package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gopmd/gopmd/eal"
)

const (
	shortestInterval = 10 * time.Millisecond
	longestInterval  = time.Hour
)

type topOptions struct {
	target
	interval time.Duration
	count    int // 0 for no end
}

// A display is where top's frames go.
type display interface {
	// show draws the history, which is new or as it was.
	show(*history) error
	// redraws delivers when the last frame should be shown again.
	redraws() <-chan os.Signal
}

func topCommand() *cobra.Command {
	o := &topOptions{interval: time.Second}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the rates, drops, pools and busy share of a running program",
		Long: `Show the rates, drops, pools and busy share of a running program, read from its
telemetry socket. Press q to quit. Into a pipe or a file, or with --count, frames
follow each other as plain text.`,
		Example: "  gopmd top\n  gopmd top --file-prefix edge --interval 0.5 --count 10",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return eal.UsageError(fmt.Errorf("unexpected argument %.80q: name the program with --file-prefix", args[0]))
			}
			return nil
		},
		RunE: o.run,
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return eal.UsageError(err) })
	f := cmd.Flags()
	f.SortFlags = false
	o.addFlags(f)
	timeFlag(f, &o.interval, "interval", "`TIME` between frames: seconds, or as in 500ms")
	intFlag(f, &o.count, "count", 1, math.MaxInt32, "print `N` plain frames and end")
	return cmd
}

func (o *topOptions) run(cmd *cobra.Command, _ []string) error {
	if o.interval < shortestInterval || o.interval > longestInterval {
		return eal.UsageError(fmt.Errorf("--interval is %v: choose 10ms to 1h", o.interval))
	}
	ctx, quit := context.WithCancel(cmd.Context())
	defer quit()
	peer, err := dialPeer(ctx, o.prefix, o.instance)
	if err == nil {
		defer peer.conn.Close()
		err = o.present(ctx, quit, peer, cmd.OutOrStdout())
	}
	switch {
	case ctx.Err() != nil:
		return nil
	case errors.Is(err, errPeerGone) && o.count == 0:
		cmd.PrintErrln("gopmd top:", err)
		return nil
	}
	return err
}

func (o *topOptions) present(ctx context.Context, quit func(), peer *peer, out io.Writer) error {
	if o.count > 0 || !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return o.follow(ctx, peer, plainDisplay{out})
	}
	screen, err := openScreen(quit)
	if err != nil {
		return err
	}
	defer screen.close()
	return o.follow(ctx, peer, screen)
}

// follow takes a reading at each interval, and shows the history so far.
func (o *topOptions) follow(ctx context.Context, peer *peer, d display) error {
	h := &history{title: peer.title()}
	ticker := time.NewTicker(o.interval)
	defer ticker.Stop()
	for frames := 0; ; frames++ {
		now, err := peer.read()
		if err != nil {
			return err
		}
		if frames == 0 {
			ticker.Reset(o.interval) // the first reading waits for the workers to be timed
		}
		h.add(now)
		if err := d.show(h); err != nil || o.count > 0 && frames == o.count {
			return err
		}
		for due := false; !due; {
			select {
			case <-ctx.Done():
				return nil
			case <-ticker.C:
				due = true
			case <-d.redraws():
				if err := d.show(h); err != nil {
					return err
				}
			}
		}
	}
}

// plainDisplay writes one frame after another, from the first that has rates.
type plainDisplay struct{ out io.Writer }

func (plainDisplay) redraws() <-chan os.Signal { return nil }

func (d plainDisplay) show(h *history) error {
	const width = 100
	if h.readings < 2 {
		return nil
	}
	_, err := io.WriteString(d.out, strings.Join(h.render(width), "\n")+"\n\n")
	return err
}

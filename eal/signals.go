package eal

import (
	"context"
	"os"
	"os/signal"
	"regexp"
	"sync"
	"syscall"
	"time"
)

// hangupsIgnored reports whether the process started with SIGHUP ignored.
var hangupsIgnored = sync.OnceValue(func() bool { return signal.Ignored(syscall.SIGHUP) })

// untilSignal returns the context of [Main]. It writes nothing, so a blocked
// standard error cannot hold it up.
func untilSignal() (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ends, hangups, done := make(chan os.Signal, 2), make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(ends, syscall.SIGINT, syscall.SIGTERM)
	if !hangupsIgnored() {
		signal.Ignore(syscall.SIGHUP) // for it to fall back to: see hangupsWanted
		signal.Notify(hangups, syscall.SIGHUP)
	}
	go func() {
		// timeout(1) signals its child and then the whole group, which is one request.
		const echo = 50 * time.Millisecond
		var first time.Time
		for {
			select {
			case <-done:
				return
			case <-hangups: // never a second signal: a closing terminal sends several
				if signal.Stop(hangups); hangupsWanted() {
					signal.Notify(hangups, syscall.SIGHUP)
					continue
				}
			case sig := <-ends:
				if !first.IsZero() && time.Since(first) > echo {
					die(sig.(syscall.Signal))
				}
			}
			if first.IsZero() {
				first = time.Now()
				cancel()
			}
		}
	}()
	return ctx, func() {
		signal.Stop(ends)
		signal.Stop(hangups)
		close(done)
		cancel()
	}
}

// SIGHUP is the lowest bit of the mask.
var catchesHangups = regexp.MustCompile(`(?m)^SigCgt:\s*[0-9a-f]*[13579bdf]$`)

// hangupsWanted reports whether the program has its own use for SIGHUP, such as
// reloading. Package signal cannot tell, but with the last of its channels
// stopped it has the kernel ignore the signal again.
func hangupsWanted() bool {
	status, _ := os.ReadFile("/proc/self/status")
	return catchesHangups.Match(status)
}

// die ends the process by a signal or, where that was ignored at the start, with
// the status that a shell would give it.
func die(sig syscall.Signal) {
	signal.Reset(sig)
	_ = syscall.Kill(os.Getpid(), sig)
	time.Sleep(100 * time.Millisecond)
	os.Exit(128 + int(sig))
}

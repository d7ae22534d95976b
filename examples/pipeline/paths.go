package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
)

// paths knows which ports' packets can still be forwarded. It stops the program
// once a queue has failed and no path is left.
type paths struct {
	stop func()

	mu      sync.Mutex
	ended   map[int]bool // by the port that packets come from
	ports   int
	failure error
}

func newPaths(ports int, stop func()) *paths {
	return &paths{stop: stop, ended: map[int]bool{}, ports: ports}
}

// end takes the error of the queue at one end of a path: io.EOF if there is no more input.
func (p *paths) end(from int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !errors.Is(err, io.EOF) {
		fmt.Fprintf(os.Stderr, "port %d no longer forwards: %v\n", from, err)
		p.failure = cmp.Or(p.failure, err)
	}
	if p.ended[from] = true; len(p.ended) == p.ports && p.failure != nil {
		p.stop()
	}
}

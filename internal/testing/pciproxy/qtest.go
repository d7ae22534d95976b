package pciproxy

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"sync"
)

// qtest reads and writes the guest's physical address space.
type qtest struct {
	mu      sync.Mutex
	conn    io.Writer
	replies *bufio.Reader
}

func newQtest(conn io.ReadWriter) *qtest { return &qtest{conn: conn, replies: bufio.NewReader(conn)} }

func (q *qtest) ask(format string, args ...any) (string, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, err := fmt.Fprintf(q.conn, format+"\n", args...); err != nil {
		return "", err
	}
	line, err := q.replies.ReadString('\n')
	reply, ok := strings.CutPrefix(line, "OK")
	if err == nil && !ok {
		err = fmt.Errorf("qtest answered %q", line)
	}
	return reply, err
}

func (q *qtest) write32(address uint64, value uint32) error {
	_, err := q.ask("writel %#x %#x", address, value)
	return err
}

func (q *qtest) read64(address uint64) (value uint64, err error) {
	reply, err := q.ask("readq %#x", address)
	if err == nil {
		_, err = fmt.Sscan(reply, &value)
	}
	return value, err
}

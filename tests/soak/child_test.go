package soak

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/mbuf"
)

// peerVariable makes the test binary a peer, on the device that it names.
const peerVariable = "GOPMD_SOAK_PEER"

// board is memory that a child shares with its lane, and that outlives it.
type board struct {
	drops atomic.Uint64
	open  atomic.Bool // its port is
}

const boardSize = 4096

func mapBoard(file *os.File) (*board, shm.Mapping, error) {
	mapping, err := shm.Map(int(file.Fd()), 0, boardSize)
	if err != nil {
		return nil, mapping, err
	}
	return &shm.View[board](mapping.Bytes, 0, 1)[0], mapping, nil
}

// child is a peer in a process of its own. Each byte on its standard input
// closes or reopens its port, and it ends with that input.
type child struct {
	lane   *lane
	device string
	in     *netlab.Namespace // or nil
	board  *board
	file   *os.File // of board

	cmd    *exec.Cmd
	orders io.Writer
	exited chan struct{}
}

func startChild(l *lane, device string, in *netlab.Namespace) *child {
	fd, err := unix.MemfdCreate("board", unix.MFD_CLOEXEC)
	l.must(err)
	c := &child{lane: l, device: device, in: in, file: os.NewFile(uintptr(fd), "board")}
	l.must(c.file.Truncate(boardSize))
	board, mapping, err := mapBoard(c.file)
	l.must(err)
	l.t.Cleanup(func() { c.stop(); l.must(errors.Join(mapping.Close(), c.file.Close())) })
	c.board, l.peer = board, c
	c.start()
	return c
}

func (c *child) start() {
	self, err := os.Executable()
	c.lane.must(err)
	cmd, exited := exec.Command(self), make(chan struct{})
	cmd.Env, cmd.Stderr, cmd.ExtraFiles = append(os.Environ(), peerVariable+"="+c.device), os.Stderr, []*os.File{c.file}
	c.orders, err = cmd.StdinPipe()
	c.lane.must(err)
	c.board.open.Store(false)
	if c.in != nil {
		c.lane.must(c.in.Do(cmd.Start))
	} else {
		c.lane.must(cmd.Start())
	}
	go func() { _ = cmd.Wait(); close(exited) }() // the status stays in cmd
	c.cmd, c.exited = cmd, exited
	c.awaitOpen(true)
}

func (c *child) awaitOpen(open bool) {
	c.lane.until("the peer has opened or closed its port", func() bool { return c.board.open.Load() == open })
}

// setOpen has the child close its port in good order, or open it again.
func (c *child) setOpen(open bool) {
	_, err := c.orders.Write([]byte{0})
	c.lane.must(err)
	c.awaitOpen(open)
}

func (c *child) drops() uint64 { return c.board.drops.Load() }

func (c *child) poll() {
	select {
	case <-c.exited:
		c.exited = nil
		c.lane.failf("the peer ended by itself: %v", c.cmd.ProcessState)
	default:
	}
}

// stop sends SIGKILL.
func (c *child) stop() {
	if c.exited != nil {
		_ = c.cmd.Process.Kill() // if it has ended, its status tells
		<-c.exited
		if c.exited = nil; c.cmd.ProcessState.Exited() {
			c.lane.failf("the peer ended by itself: %v", c.cmd.ProcessState)
		}
	}
}

// runPeer is a child's main function.
func runPeer(device string) error {
	board, _, err := mapBoard(os.NewFile(3, "board"))
	if err != nil {
		return err
	}
	rt, err := eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		return err
	}
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: poolSize})
	if err != nil {
		return err
	}
	awaitOrder := func() {
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			os.Exit(0)
		}
	}
	for cache := pool.NewCache(); ; awaitOrder() {
		port, err := ethdev.Open(rt, device, ethdev.Config{Pool: pool, Depth: depth})
		if err != nil {
			return err
		}
		e, err := lease(port, cache)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(context.Background())
		go func() { awaitOrder(); cancel() }()
		board.open.Store(true)
		if err := errors.Join(echo(ctx, e, board), e.close()); err != nil {
			return err
		}
		if outOf(cache) != 0 {
			return errors.New("the peer's port was closed, and its buffers have not all returned")
		}
		board.open.Store(false)
	}
}

// echo sends everything back. It holds one burst at most, and drops nothing itself.
func echo(ctx context.Context, e end, board *board) error {
	sleeper, err := ethdev.NewSleeper(ctx, e.rx)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	var room [burstSize]mbuf.Buf
	var held []mbuf.Buf
	for published := uint64(0); ctx.Err() == nil; {
		if len(held) == 0 {
			held = room[:e.rx.Receive(room[:])]
		}
		moved := len(held)
		if held = held[e.tx.Send(held):]; len(held) > 0 {
			time.Sleep(100 * time.Microsecond)
		}
		if moved > 0 {
			drops := dropsOf(e.Stats())
			board.drops.Add(drops - published)
			published = drops
		}
		sleeper.Polled(moved)
	}
	mbuf.Free(held...)
	return nil
}

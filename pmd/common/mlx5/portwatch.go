package mlx5

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// WatchPort calls read, on a goroutine of its own, whenever the port's link, MTU or
// address may have changed or the adapter has failed, and a second after read has
// returned an error. Closing the result waits for read. A function has one watcher
// at a time, which beside the kernel needs ControlNetdev.
func (d *Device) WatchPort(read func() error) (io.Closer, error) {
	fd, err := eventfd.New()
	if err != nil {
		return nil, err
	}
	events, err := d.backend.subscribePort(fd)
	if err != nil {
		fd.Close()
		return nil, err
	}
	var stopped atomic.Bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		const forever, retry = -1, 1000 // milliseconds
		for timeout := forever; ; {
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout)
			if errors.Is(err, unix.EINTR) {
				continue
			}
			if fd.Clear(); stopped.Load() {
				return
			}
			if timeout = forever; read() != nil && d.Err() == nil {
				timeout = retry
			}
		}
	})
	return CloserFunc(sync.OnceValue(func() error {
		defer fd.Close()
		stopped.Store(true)
		fd.Signal()
		watcher.Wait()
		return events.Close()
	})), nil
}

func (v *vfioBackend) subscribePort(fd eventfd.FD) (io.Closer, error) {
	return v.subscribe(nil, prm.EventPortChange, fd)
}

func (b *devx) subscribePort(fd eventfd.FD) (io.Closer, error) {
	netdev := b.port().(Netdev)
	netdev.OnChange(fd.Signal)
	return b.hold(func() error { netdev.OnChange(nil); return nil }, fd.Signal), nil
}

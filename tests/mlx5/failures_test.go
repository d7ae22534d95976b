package mlx5_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/sim"
)

// bareModel is a model that nothing has opened. When the test ends, package sim
// fails it if the runtime's memory is still in use or DMA has faulted.
type bareModel struct {
	rt      *eal.Runtime
	slot    *sim.Device
	model   *mlx5model.Model
	address string
}

func newBareModel(t *testing.T, config mlx5model.Config) bareModel {
	t.Helper()
	m, err := mlx5model.New(config)
	if err != nil {
		t.Fatal(err)
	}
	rt, slot := sim.Start(t, m)
	return bareModel{rt, slot, m, slot.Address()}
}

func (b bareModel) open(t *testing.T) *mlx5.Device {
	t.Helper()
	d, err := mlx5.Open(b.rt, b.address, mlx5.ClassNone)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// checkClean also catches objects that only the teardown removed.
func (b bareModel) checkClean(t *testing.T) {
	t.Helper()
	if objects := append(b.model.Objects(), b.model.Abandoned()...); len(objects) > 0 {
		t.Fatalf("objects left behind: %v", objects)
	}
	if leaks := b.slot.Host().Leaks(); len(leaks) > 0 {
		t.Fatalf("left behind: %v", leaks)
	}
}

// failEach runs attempt once for each command that it sends, failing that one.
// It returns the commands whose failure did not fail the attempt.
func (b bareModel) failEach(t *testing.T, attempt func() (io.Closer, error), check func(*testing.T)) (tolerated []prm.Opcode) {
	t.Helper()
	const syndrome = 0x5eed
	for n := 1; ; n++ {
		finish := b.model.FailCommand(mlx5model.CommandFault{Nth: n, Status: prm.StatusNoResources, Syndrome: syndrome})
		made, err := attempt()
		struck := finish()
		var refusal *mlx5.CommandError
		switch {
		case err == nil:
			if err := made.Close(); err != nil {
				t.Fatal(err)
			}
			if struck != 0 {
				tolerated = append(tolerated, struck)
			}
		case !errors.As(err, &refusal) || refusal.Command != struck || refusal.Status != prm.StatusNoResources || refusal.Syndrome != syndrome:
			t.Fatalf("failing command %d, %v, gave: %v", n, struck, err)
		}
		check(t)
		if struck == 0 {
			if n == 1 {
				t.Fatal("no command was sent")
			}
			t.Logf("failed each of %d commands; tolerated %v", n-1, tolerated)
			return tolerated
		}
	}
}

func TestCommandFailures(t *testing.T) {
	t.Run("open", func(t *testing.T) {
		b := newBareModel(t, mlx5model.Config{Profile: "ro-only"})
		if tolerated := b.failEach(t, func() (io.Closer, error) { return mlx5.Open(b.rt, b.address, mlx5.ClassNone) }, b.checkClean); tolerated != nil {
			t.Errorf("open ignored the failure of %v", tolerated)
		}
	})
	t.Run("port start", func(t *testing.T) {
		b := newBareModel(t, mlx5model.Config{})
		pool := smallPool(t, b.rt, 512)
		b.failEach(t, func() (io.Closer, error) {
			return ethdev.Open(b.rt, b.address, ethdev.Config{Pool: pool, Queues: 2, Depth: 64})
		}, func(t *testing.T) {
			b.checkClean(t)
			if pool.Available() != pool.Size() {
				t.Fatalf("%d buffers were lost", pool.Size()-pool.Available())
			}
		})
	})

	b := newBareModel(t, mlx5model.Config{Profile: "ro-only"})
	d, memory := b.open(t), foreignMemory(t)
	if uar, err := d.NewUAR(); err != nil || uar.Close() != nil { // the first maps the BAR for good
		t.Fatal("no UAR:", err)
	}
	attempts := map[string]func() (io.Closer, error){"queue pair": func() (io.Closer, error) { return loopbackQP(d) }}
	for _, site := range keySites {
		attempts[site.name] = func() (io.Closer, error) { return site.make(d, memory) }
	}
	for name, attempt := range attempts {
		t.Run(name, func(t *testing.T) {
			objects, held := len(b.model.Objects()), b.slot.Host().Leaks()
			if tolerated := b.failEach(t, attempt, func(t *testing.T) {
				if now := b.model.Objects(); len(now) != objects {
					t.Fatalf("there were %d objects, and now %v", objects, now)
				}
				if now := b.slot.Host().Leaks(); !slices.Equal(now, held) {
					t.Fatalf("the program held %v, and now %v", held, now)
				}
			}); tolerated != nil {
				t.Errorf("the failure of %v was ignored", tolerated)
			}
		})
	}
}

func loopbackQP(d *mlx5.Device) (_ io.Closer, err error) {
	var parts mlx5.Closers
	defer parts.CloseIfFailed(&err)
	uar, err := d.NewUAR()
	if err != nil {
		return nil, err
	}
	parts.Push(uar)
	cq, err := d.NewCQ(mlx5.CQConfig{Entries: 16, UAR: uar, Events: true})
	if err != nil {
		return nil, err
	}
	parts.Push(cq)
	qp, err := d.NewQP(mlx5.QPConfig{SendBlocks: 16, ReceiveEntries: 4, SendCQ: cq, ReceiveCQ: cq, UAR: uar})
	if err != nil {
		return nil, err
	}
	parts.Push(qp)
	return &parts, qp.ConnectLoopback(qp.Number())
}

func TestSystemCallFailuresAtOpen(t *testing.T) {
	b := newBareModel(t, mlx5model.Config{})
	for n, struck := 1, "first"; struck != ""; n++ {
		finish := b.slot.Host().FailCall(n, unix.EIO)
		d, err := mlx5.Open(b.rt, b.address, mlx5.ClassNone)
		if struck = finish(); err == nil {
			err = d.Close()
		}
		if struck == "" && err != nil {
			t.Fatal(err)
		}
		b.checkClean(t)
	}
}

// After a failure everything closes without error, and the adapter opens again.
func TestAdapterFailures(t *testing.T) {
	for name, c := range map[string]struct {
		tuning mlx5.Tuning
		strike func(bareModel, *mlx5.Device)
		cause  string
	}{
		"timeout": {mlx5.Tuning{CommandTimeout: 200 * time.Millisecond}, func(b bareModel, d *mlx5.Device) {
			b.model.FailCommand(mlx5model.CommandFault{Timeout: true})
			if _, err := d.NewUAR(); !errors.Is(err, mlx5.ErrTimeout) {
				t.Errorf("an unanswered command gave: %v", err)
			}
		}, "ALLOC_UAR: firmware did not answer"},
		"health":  {mlx5.Tuning{HealthPeriod: time.Millisecond}, func(b bareModel, _ *mlx5.Device) { b.model.FailHealth(0x8) }, "syndrome 0x8"},
		"silence": {mlx5.Tuning{HealthPeriod: time.Millisecond}, func(b bareModel, _ *mlx5.Device) { b.model.FailHealth(0) }, "counter has stopped"},
		"reset":   {mlx5.Tuning{HealthPeriod: time.Millisecond}, func(b bareModel, _ *mlx5.Device) { b.model.AnnounceReset() }, "being reset"},
		"removal": {mlx5.Tuning{HealthPeriod: time.Millisecond}, func(b bareModel, _ *mlx5.Device) { b.slot.Remove() }, pci.ErrRemoved.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBareModel(t, mlx5model.Config{})
			mlx5.Tune(b.rt, c.tuning)
			d := b.open(t)
			queues, err := loopbackQP(d)
			if err != nil {
				t.Fatal(err)
			}
			link, err := d.Subscribe(nil, prm.EventPortChange)
			if err != nil {
				t.Fatal(err)
			}
			c.strike(b, d)
			testenv.Eventually(t, "sleepers to be woken", link.Take)
			testenv.Eventually(t, "the failure to be noticed", func() bool { return d.Err() != nil })
			if _, err := d.NewUAR(); !errors.Is(err, mlx5.ErrFailed) || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("a later command gave %q, want %q", err, c.cause)
			}
			if err := errors.Join(link.Close(), queues.Close(), d.Close()); err != nil {
				t.Error(err)
			}
			if name != "removal" {
				b.open(t)
			}
		})
	}
}

func TestClosingAfterTheRuntimeSendsNoCommand(t *testing.T) {
	b := newBareModel(t, mlx5model.Config{})
	d := b.open(t)
	queues, err := loopbackQP(d)
	testenv.Must(t, err)
	if err := b.rt.Close(); err == nil {
		t.Error("the runtime closed under an open device")
	}
	if err := d.Err(); !errors.Is(err, eal.ErrClosed) {
		t.Fatalf("the device reports %v", err)
	}
	testenv.Must(t, errors.Join(queues.Close(), d.Close(), b.rt.Close()))
}

func TestRefusedDestructionKeepsTheRing(t *testing.T) {
	b := newBareModel(t, mlx5model.Config{})
	d := b.open(t)
	memory, err := d.NewQueueMemory(4 << 20) // so that freeing would unmap it
	if err != nil {
		t.Fatal(err)
	}
	held := b.slot.Host().Leaks()
	b.model.FailCommand(mlx5model.CommandFault{Opcode: prm.OpDestroyUmem, Status: prm.StatusResourceBusy})
	if err := memory.Close(); err == nil || !slices.Equal(b.slot.Host().Leaks(), held) {
		t.Errorf("closing gave %v, and left %v of %v", err, b.slot.Host().Leaks(), held)
	}
}

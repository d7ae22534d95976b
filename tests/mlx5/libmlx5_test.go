package mlx5_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// processBus serves a model to testdata/libmlx5.c, from one goroutine.
type processBus struct {
	model    *mlx5model.Model
	pid      int
	bar      []byte
	mappings map[uint64]processMapping // by IOVA
	vector   eventfd.FD
}

type processMapping struct{ size, address uint64 }

func (b *processBus) Read(iova uint64, p []byte) error    { return b.dma(iova, p, unix.ProcessVMReadv) }
func (b *processBus) Write(iova uint64, p []byte) error   { return b.dma(iova, p, unix.ProcessVMWritev) }
func (*processBus) Window(uint64, int, sim.Access) []byte { return nil }
func (b *processBus) Doorbells(int) []byte                { return b.bar }
func (b *processBus) Interrupt(int)                       { b.vector.Signal() }
func (*processBus) Do(f func())                           { f() }

func (b *processBus) dma(iova uint64, p []byte, move func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error)) error {
	for start, m := range b.mappings {
		if iova >= start && iova+uint64(len(p)) <= start+m.size {
			local := unix.Iovec{Base: &p[0]}
			local.SetLen(len(p))
			_, err := move(b.pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(m.address + iova - start), Len: len(p)}}, 0)
			return err
		}
	}
	return fmt.Errorf("%#x is not mapped", iova)
}

// showRegister copies a register to the memory that the library has for a BAR.
func (b *processBus) showRegister(offset int) {
	var word [4]byte
	b.model.ReadRegister(0, offset, word[:])
	atomic.StoreUint32(&shm.View[uint32](b.bar, uint64(offset), 1)[0], binary.NativeEndian.Uint32(word[:]))
}

// step gives the model what the library has stored there.
func (b *processBus) step() {
	b.showRegister(prm.InitHealthCounter.Offset())
	doorbell := prm.InitDoorbell.Offset()
	if slots := atomic.SwapUint32(&shm.View[uint32](b.bar, uint64(doorbell), 1)[0], 0); slots != 0 {
		b.model.WriteRegister(0, prm.InitQueueHigh.Offset(), b.bar[prm.InitQueueHigh.Offset():doorbell])
		b.model.WriteRegister(0, doorbell, binary.NativeEndian.AppendUint32(nil, slots))
	}
	b.model.Poll()
}

// serve runs the model until the program closes its socket.
func (b *processBus) serve(socket int) error {
	message, control := make([]byte, 24), make([]byte, unix.CmsgSpace(4))
	for {
		n, controlLen, _, _, err := unix.Recvmsg(socket, message, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		word := func(i int) uint64 { return binary.NativeEndian.Uint64(message[8*i:]) }
		switch {
		case errors.Is(err, unix.EAGAIN):
			b.step()
			time.Sleep(100 * time.Microsecond)
			continue
		case n <= 0:
			return err
		case controlLen > 0:
			b.vector = eventfd.FD(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):]))
		case word(2) == 0:
			delete(b.mappings, word(0))
		default:
			b.mappings[word(0)] = processMapping{word(1), word(2)}
		}
		if _, err := unix.Write(socket, []byte{0}); err != nil {
			return err
		}
	}
}

// runLibmlx5 returns what testdata/libmlx5.c printed.
func runLibmlx5(t *testing.T, m *mlx5model.Model) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := os.Stat("/usr/include/infiniband/mlx5dv.h"); err != nil {
		testenv.Missing(t, "needs libmlx5: apt-get install libibverbs-dev")
	}
	program := filepath.Join(t.TempDir(), "libmlx5")
	cc := exec.Command(testenv.Program(t, "gcc", "gcc"), "-U_FORTIFY_SOURCE", "-rdynamic", "-o", program, "testdata/libmlx5.c", "-lmlx5", "-libverbs")
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
	size := m.Describe().BARs[0].Size
	bar, err := os.Create(program + ".bar")
	check(err)
	defer bar.Close()
	check(bar.Truncate(int64(size) + 4096))
	b := &processBus{model: m, mappings: map[uint64]processMapping{}, vector: -1}
	b.bar, err = unix.Mmap(int(bar.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(err)
	defer func() { check(unix.Munmap(b.bar)) }()
	m.Connect(b)
	for offset := 0; offset < prm.InitDoorbell.Offset(); offset += 4 {
		b.showRegister(offset)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	check(err)
	defer unix.Close(pair[0])

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var output strings.Builder
	cmd := exec.CommandContext(ctx, program)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &output, &output, []*os.File{bar, os.NewFile(uintptr(pair[1]), "socket")}
	check(errors.Join(cmd.Start(), cmd.ExtraFiles[1].Close()))
	b.pid = cmd.Process.Pid
	if err := errors.Join(b.serve(pair[0]), cmd.Wait(), unix.Close(int(b.vector))); err != nil {
		t.Fatalf("%v\n%s\n%v\n%q", err, &output, m.Trace(), m.Errors())
	}
	return output.String()
}

func TestLibmlx5(t *testing.T) {
	m := peerModel(t, "cx6dx")
	output := runLibmlx5(t, m)
	trace := m.Trace()
	command := func(op prm.Opcode) mlx5model.Command {
		i := slices.IndexFunc(trace, func(c mlx5model.Command) bool { return c.Opcode == op })
		if i < 0 {
			t.Fatalf("no %v in %v", op, trace)
		}
		return trace[i]
	}
	umem, key := command(prm.OpCreateUmem), command(prm.OpCreateMkey)
	wantInOutput(t, output, fmt.Sprintf("umem %d key %d at %#x\n",
		prm.OutNumber.Get(umem.Out), prm.OutNumber.Get(key.Out), prm.MkcStartAddr.Get(prm.CreateMkeyContext.In(key.In))))
	refused := slices.DeleteFunc(slices.Clone(trace), func(c mlx5model.Command) bool { return !c.Failed() })
	if len(refused) != 1 || refused[0].Opcode != prm.OpDeallocPD {
		t.Errorf("refused %v, and should refuse only to free the PD that is in use", refused)
	}
	command(prm.OpTeardownHCA)
	if left := m.Abandoned(); len(left) > 0 {
		t.Errorf("the model still had %v", left)
	}
}

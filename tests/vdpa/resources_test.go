package vdpa_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	vu "github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/vdpa"
	"github.com/gopmd/gopmd/sim"
)

var (
	// A relay polls four descriptors. The argument after that is its timeout.
	sleepingRelay = regexp.MustCompile(fmt.Sprintf(`^%d \S+ 0x4 0x0 `, unix.SYS_PPOLL))
	switchCounts  = regexp.MustCompile(`(?s)voluntary_ctxt_switches.*`)
)

// sleepingRelays returns, for each thread that is blocked in a relay without a
// timeout, how often it has left the CPU.
func sleepingRelays() map[string]string {
	threads, _ := filepath.Glob("/proc/self/task/*")
	found := map[string]string{}
	for _, thread := range threads {
		if call, _ := os.ReadFile(thread + "/syscall"); sleepingRelay.Match(call) {
			status, _ := os.ReadFile(thread + "/status")
			found[thread] = string(switchCounts.Find(status))
		}
	}
	return found
}

func TestIdleRelaysSleep(t *testing.T) {
	if _, err := os.ReadFile("/proc/self/syscall"); err != nil {
		testenv.Missing(t, "needs a kernel that has /proc/self/syscall")
	}
	onEachFirmware(t, func(t *testing.T, profile string) {
		r, f := newRig(t, mlx5model.Config{Profile: profile, Loopback: true}), newFrontEnd(t)
		f.connect(r)
		defer f.leave(r)
		for range 3 {
			testenv.Eventually(t, "both relays sleep through 100 queries", func() bool {
				before := sleepingRelays()
				f.call.Clear()
				for range 100 {
					_, err := r.device.Stats()
					must(t, err)
				}
				return len(before) == 2 && maps.Equal(before, sleepingRelays()) && !f.call.Clear()
			})
			f.send(10)
			f.expect(10)
			testenv.Eventually(t, "the guest is interrupted", f.call.Clear)
		}
	})
}

type holdings struct{ descriptors, goroutines, mappings, vfio int }

func (r *rig) holdings(t *testing.T) holdings {
	fds, fdErr := os.ReadDir("/proc/self/fd")
	mapped, err := os.ReadFile("/proc/self/maps")
	must(t, fdErr, err)
	return holdings{len(fds), runtime.NumGoroutine(), bytes.Count(mapped, []byte("/memfd:")), len(r.host.Leaks())}
}

// To a back end, a death is a socket that closes while the rings run.
func TestFrontEndDeathsLeakNothing(t *testing.T) {
	onEachFirmware(t, func(t *testing.T, profile string) {
		r, f := newRig(t, mlx5model.Config{Profile: profile, Loopback: true}), newFrontEnd(t)
		f.pairs = 2
		f.connect(r) // the runtime keeps the memory that the first rings take
		f.leave(r)
		before := r.holdings(t)
		for i := range 50 {
			f.connect(r)
			f.expect(min(f.sent, 20))
			f.send(20)
			switch i % 3 {
			case 1: // before it reads an answer
				must(t, vu.Write(f.conn, vu.New(vu.GetVringBase, vu.VringState{Index: 1})))
			case 2: // in the middle of a request that has a descriptor
				_, _, err := f.conn.WriteMsgUnix([]byte{1, 0, 0}, unix.UnixRights(f.fd), nil)
				must(t, err)
			}
			f.leave(r)
		}
		var after holdings
		defer func() { t.Logf("held %+v before, and %+v after", before, after) }()
		testenv.Eventually(t, "all is given back", func() bool {
			after = r.holdings(t)
			return after.descriptors <= before.descriptors && after.goroutines <= before.goroutines &&
				after.mappings <= before.mappings && after.vfio <= before.vfio
		})
	})
}

func TestRoCEIsOffWhileServing(t *testing.T) {
	m, err := mlx5model.New(mlx5model.Config{RoCE: true})
	must(t, err)
	rt, slot := sim.Start(t, m)
	other, err := mlx5.Open(rt, slot.Address(), mlx5.ClassCrypto)
	must(t, err)
	defer func() { must(t, other.Close()) }()
	roce := func() bool {
		out := prm.QueryVportOut.New()
		must(t, other.Exec(prm.In.Command(prm.OpQueryNICVportContext, 0), out))
		return prm.VportRoCE.Get(prm.QueryVportContext.In(out))
	}
	device, err := vdpa.Open(rt, slot.Address(), vdpa.Config{Socket: testenv.SocketPath(t)})
	must(t, err)
	if _, err := mlx5.Open(rt, slot.Address(), mlx5.ClassRDMA); roce() || err == nil {
		t.Errorf("beside vDPA, RoCE is on: %t, and opening rdma gives %v", roce(), err)
	}
	if must(t, device.Close()); !roce() {
		t.Error("RoCE stays off")
	}
}

func TestVFIOSharesNoDoorbell(t *testing.T) {
	m, err := mlx5model.New(mlx5model.Config{})
	must(t, err)
	rt, slot := sim.Start(t, m)
	_, err = vdpa.Open(rt, slot.Address()+",host_notifier=1", vdpa.Config{Socket: testenv.SocketPath(t)})
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "mlx5_core") || len(m.Abandoned())+len(m.Objects()) > 0 {
		t.Errorf("got %v, and left %v", err, m.Objects())
	}
}

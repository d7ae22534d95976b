package vdpa_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/eal/cpu"
	vu "github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/vdpa"
	"github.com/gopmd/gopmd/sim"
)

func TestMigration(t *testing.T) {
	rigs, f := [2]*rig{newRig(t, mlx5model.Config{Loopback: true}), newRig(t, mlx5model.Config{Profile: "ro-only", Loopback: true})}, newFrontEnd(t)
	f.polled = true
	f.connect(rigs[0])
	for i := range 50 {
		clear(f.log)
		f.send(20)
		f.setMemory() // under traffic
		f.expect(20)
		f.send(20)
		for _, ring := range []int{1, 0} {
			base, err := vu.Decode[vu.VringState](f.ask(vu.New(vu.GetVringBase, vu.VringState{Index: uint32(ring)})))
			if err != nil || base.Num != uint32(f.used(ring)) || !f.dirty(uint64(ring)<<14+8192) {
				t.Fatalf("ring %d stopped at %d, not %d, or is not in the log: %v", ring, base.Num, f.used(ring), err)
			}
		}
		f.leave(rigs[i%2])
		f.connect(rigs[1-i%2])
		f.expect(20)
	}
	f.leave(rigs[0])
}

func TestEachCommandCanFail(t *testing.T) {
	r, f := newRig(t, mlx5model.Config{Profile: "ro-only", Loopback: true}), newFrontEnd(t)
	for n := 1; ; n++ {
		finish := r.FailCommand(mlx5model.CommandFault{Nth: n})
		f.connect(r)
		struck, err := finish(), r.device.Err()
		if f.leave(r); (struck == 0) != (err == nil) {
			t.Fatalf("failing %v gave: %v", struck, err)
		}
		if struck == 0 {
			return
		}
	}
}

func TestEachCommandOfOpenCanFail(t *testing.T) {
	m, err := mlx5model.New(mlx5model.Config{Profile: "ro-only"})
	must(t, err)
	rt, slot := sim.Start(t, m)
	socket := testenv.SocketPath(t)
	for n, struck := 1, prm.Opcode(1); struck != 0; n++ {
		finish := m.FailCommand(mlx5model.CommandFault{Nth: n})
		device, err := vdpa.Open(rt, slot.Address(), vdpa.Config{Socket: socket})
		if struck = finish(); struck == 0 {
			must(t, err)
			must(t, device.Close())
		} else if refusal, ok := errors.AsType[*mlx5.CommandError](err); !ok || refusal.Command != struck {
			t.Fatalf("failing command %d, %v, gave: %v", n, struck, err)
		}
		_, err = os.Stat(socket)
		if objects, leaks := append(m.Objects(), m.Abandoned()...), slot.Host().Leaks(); len(objects)+len(leaks) > 0 || err == nil {
			t.Fatalf("failing %v left %v, %v or the socket", struck, objects, leaks)
		}
	}
}

func TestBadDescriptorStopsTheRings(t *testing.T) {
	r, f := newRig(t, mlx5model.Config{}), newFrontEnd(t)
	f.send(1)
	f.rings[1].AvailRing[0] = 0xffff
	f.connect(r)
	testenv.Eventually(t, "the rings to stop", func() bool { return r.device.Err() != nil })
	c, err := r.device.Stats()
	if must(t, err); c.Tx.BadDescriptors != 1 || len(r.Errors()) != 1 {
		t.Errorf("counters: %+v", c)
	}
	f.leave(r)
}

func TestOrdering(t *testing.T) {
	for bits := range 64 {
		o := mlx5model.Ordering{Write: bits&1 != 0, Read: bits&2 != 0, PCIRead: bits&4 != 0, ReadAfterWrite: bits&8 != 0, RelaxedOnly: bits&16 != 0}
		haswell := bits&32 != 0
		t.Run(fmt.Sprint(bits), func(t *testing.T) {
			if o.RelaxedOnly && !o.Write {
				m, err := mlx5model.New(mlx5model.Config{Ordering: &o})
				must(t, err)
				rt, slot := sim.Start(t, m)
				if _, err := vdpa.Open(rt, slot.Address(), vdpa.Config{}); err == nil || !strings.Contains(err.Error(), "relaxed") {
					t.Errorf("firmware that admits no key gave: %v", err)
				}
				return
			}
			r, f := newRigOn(t, mlx5model.Config{Ordering: &o}, cpu.Info{HaswellBroadwell: haswell}), newFrontEnd(t)
			f.connect(r)
			defer f.leave(r)
			var got [][3]bool
			for _, key := range r.Objects(mlx5model.Mkey) {
				c := key.Context
				got = append(got, [3]bool{prm.MkcRelaxedOrderingWrite.Get(c), prm.MkcRelaxedOrderingRead.Get(c), prm.MkcOrderReadAfterWrite.Get(c) == 1})
			}
			want := [3]bool{o.RelaxedOnly, o.RelaxedOnly && (o.Read || o.PCIRead), o.RelaxedOnly && o.ReadAfterWrite}
			// Two regions and the key over them, then the log and the key over that.
			if all := slices.Repeat([][3]bool{want}, 5); !slices.Equal(got, all) {
				t.Errorf("the keys have %v, want %v", got, all)
			}
		})
	}
}

var virtioUserFrames uint32 = 1_000_000

// TestVirtioUser has testpmd return a million frames, no two alike. Each one that
// comes back lets another in, so that the rings never overflow.
func TestVirtioUser(t *testing.T) {
	const window = 700
	frames := virtioUserFrames
	r := newRig(t, mlx5model.Config{Profile: "ro-only"})
	var returned, wrong atomic.Uint32
	seen, next, scratch := make([]bool, frames), uint32(window), make([]byte, maxNumbered)
	r.SetPeer(func(frame []byte) {
		if n := binary.BigEndian.Uint32(frame[len(frame)-4:]); n >= frames || seen[n] || !bytes.Equal(frame, numbered(scratch, n)) {
			wrong.Add(1)
		} else {
			seen[n] = true
		}
		if next < frames {
			r.Inject(numbered(scratch, next))
			next++
		}
		returned.Add(1)
	})
	testpmd.Run(t, testpmd.Options{
		Huge: true, EAL: []string{"--vdev", "net_virtio_user0,queues=2,queue_size=2048,path=" + r.socket},
		Args: []string{"--forward-mode=io", "--port-topology=loop", "--rxq=2", "--txq=2", "--rxd=2048", "--txd=2048", "--no-flush-rx"},
	})
	testenv.Eventually(t, "all four rings run", func() bool { return len(r.Objects(mlx5model.Virtq)) == 4 })
	for n := range uint32(window) {
		r.Inject(numbered(make([]byte, maxNumbered), n))
	}
	for goal := frames / 10; goal <= frames; goal += frames / 10 {
		testenv.Eventually(t, "frames return", func() bool { return returned.Load() >= goal })
	}
	c := r.queueStats(t)
	if wrong.Load() != 0 || c[0].Tx.Completed+c[1].Tx.Completed != uint64(frames) || min(c[0].Tx.Completed, c[1].Tx.Completed) < uint64(frames/4) {
		t.Errorf("%d frames were damaged or repeated, and the counters are %+v", wrong.Load(), c)
	}
	total, err := r.device.Stats()
	if must(t, err); total.Tx.Completed != uint64(frames) {
		t.Errorf("the sum of %+v is %+v", c, total)
	}
	must(t, r.device.ResetStats())
	if c := r.queueStats(t); c[0].Tx != (vdpa.RingStats{}) || c[1].Tx != (vdpa.RingStats{}) {
		t.Errorf("after a reset, the counters are %+v", c)
	}
}

func (r *rig) queueStats(t testing.TB) (all []vdpa.Stats) {
	t.Helper()
	for i := range r.device.QueueCount() {
		stats, err := r.device.QueueStats(i)
		must(t, err)
		all = append(all, stats)
	}
	return all
}

const maxNumbered = 64 + 250

// numbered builds in b a UDP frame whose length, flow and payload follow from n,
// which ends it.
func numbered(b []byte, n uint32) []byte {
	b = b[:64+n%251]
	rest := encodeFlow(b, 4, packet.ProtocolUDP, uint16(n))
	for i := range rest {
		rest[i] = byte(n) + byte(i)
	}
	binary.BigEndian.PutUint32(b[len(b)-4:], n)
	return b
}

const guestScript = `
mkfifo /made
unshare -n sh -c 'echo > /made; exec sleep 600' &
other="nsenter -t $! -n"
read made < /made
ip link set eth1 netns $!
ip addr add 198.18.0.1/24 dev eth0
ip link set eth0 up
$other ip addr add 198.18.0.2/24 dev eth1
$other ip link set eth1 up
ping -c 3 -w 60 -A 198.18.0.2
head -c 2000000 /dev/urandom > /data
$other nc -l -p 9 -e sh -c 'cat > /copy' &
listener=$!
until $other netstat -ltn | grep -q ':9 '; do sleep 0.1; done
nc 198.18.0.2 9 < /data
wait $listener
cmp /data /copy
`

func TestLinuxGuest(t *testing.T) {
	a, b := newRig(t, mlx5model.Config{}), newRig(t, mlx5model.Config{Profile: "ro-only"})
	mlx5model.Join(a.Model, b.Model)
	var qemu []string
	for i, r := range []*rig{a, b} {
		qemu = append(qemu, "-chardev", fmt.Sprintf("socket,id=c%d,path=%s", i, r.socket),
			"-netdev", fmt.Sprintf("vhost-user,id=n%d,chardev=c%[1]d,queues=2", i),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=n%d,mq=on,vectors=0,romfile=,disable-legacy=on", i))
	}
	guest.Run(t, guest.Config{CPUs: 2, SharedMemory: true, Modules: []string{"virtio_pci", "virtio_net"}, Args: qemu}, guestScript)
}

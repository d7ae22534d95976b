package e1000_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	model "github.com/gopmd/gopmd/internal/sim/e1000model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/e1000"
	"github.com/gopmd/gopmd/sim"
)

func newModel(t testing.TB, id uint16) *model.Model {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	m := model.New(id)
	t.Cleanup(func() { testenv.Must(t, m.Err()) })
	return m
}

// forEach runs a test on some chips at once, as it spends its time in the pauses of resets.
func forEach(t *testing.T, test func(t *testing.T, id uint16), ids ...uint16) {
	for _, id := range ids {
		t.Run(fmt.Sprintf("%04x", id), func(t *testing.T) { t.Parallel(); test(t, id) })
	}
}

func TestConformance(t *testing.T) {
	for name, c := range map[string]struct {
		ids    [2]uint16
		queues int
	}{
		"igb": {[2]uint16{model.Intel82576, model.I350}, 3},
		"em":  {[2]uint16{model.Intel82574, model.I211}, 2},
		"vf":  {[2]uint16{model.Virtual, model.Virtual}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var devices [2]*sim.Device
			ethdevtest.Run(t, ethdevtest.Harness{
				Queues: c.queues, Pads: true, Cable: name != "vf",
				Configure: func(t testing.TB, config *eal.Config) {
					host, models := sim.New(sim.Config{}), []*model.Model{newModel(t, c.ids[0]), newModel(t, c.ids[1])}
					t.Cleanup(func() { testenv.Must(t, host.Close()) })
					model.Join(models[0], models[1])
					for i, m := range models {
						var err error
						devices[i], err = host.Attach(m, sim.Slot{})
						testenv.Must(t, err)
					}
					config.Host = host
				},
				Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
					a, err := ethdev.Open(rt, devices[0].Address(), config)
					testenv.Must(t, err)
					b, err = ethdev.Open(rt, devices[1].Address(), config)
					testenv.Must(t, err)
					return a, b
				},
			})
		})
	}
}

// rig is a port on a model that moves only in Step, with a pool that must be whole at the end.
type rig struct {
	*ethdev.Port
	model  *model.Model
	device *sim.Device
	rx     *ethdev.RxQueue
	tx     *ethdev.TxQueue
}

func newRig(t testing.TB, m *model.Model, keys string) *rig {
	rt, device := sim.Start(t, m)
	device.SetManual(true)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 512, DataRoom: 1600})
	testenv.Must(t, err)
	r, cache := &rig{model: m, device: device}, pool.NewCache()
	r.Port, err = ethdev.Open(rt, device.Address()+keys, ethdev.Config{Pool: pool, Depth: 64, MTU: 9000})
	testenv.Must(t, err)
	r.rx, err = r.LeaseRx(0, cache)
	testenv.Must(t, err)
	r.tx, err = r.LeaseTx(0, cache)
	testenv.Must(t, err)
	t.Cleanup(func() {
		r.rx.Release()
		r.tx.Release()
		cache.Close()
		testenv.Must(t, r.Close(), pool.Close())
	})
	return r
}

// echo has a frame arrive, sends on what the port receives, and returns what leaves.
func (r *rig) echo(to packet.MAC, size int) [][]byte {
	var burst [8]mbuf.Buf
	r.model.Inject(append(to[:], make([]byte, size-len(to))...))
	r.device.Step()
	r.tx.SendOrDrop(burst[:r.rx.Receive(burst[:])])
	r.device.Step()
	return r.model.Collect()
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	if !kit.Await(testenv.Patience, done) {
		t.Fatal("it never happened: " + what)
	}
}

// The model objects to any use of the PHY without the semaphores.
func TestBringUpAfterAKilledProcess(t *testing.T) {
	forEach(t, func(t *testing.T, id uint16) {
		m := newModel(t, id)
		m.FirmwareBusy, m.PHY[4], m.Registers[0x5b50], m.Registers[0x5b5c] = 5, 3<<10, 1, 2
		if id == model.I211 {
			m.DeadPLL = 2
		}
		r := newRig(t, m, "")
		if link := r.Link(); !link.Up || link.Mbps != 1000 || r.Info().MAC != m.MAC || len(r.echo(m.MAC, 9000)) != 1 {
			t.Errorf("the port has %+v and %+v, or passes no frame", link, r.Info())
		}
		r.device.Do(func() {
			if m.PHY[4] != 0x1e0 || m.PHY[9] != 0x200 || id != model.Intel82574 && m.Registers[0x5b50]|m.Registers[0x5b5c] != 0 {
				t.Errorf("it advertises %#x and %#x, or has kept a semaphore", m.PHY[4], m.PHY[9])
			}
		})
		r.device.Remove()
		await(t, "the link goes down", func() bool { return strings.Contains(r.Link().Reason, "removed") })
		testenv.WantError(t, r.SetMAC(packet.RandomMAC()), "removed")
	}, model.Intel82574, model.Intel82576, model.I350, model.I211)
}

func TestManagedPortOfABladeServer(t *testing.T) {
	m := newModel(t, model.Intel82576)
	m.Registers[0x5820], m.NVM = 1<<18, map[uint32]uint16{0x37: 0x100, 0x100: 0x0102, 0x101: 0x0302, 0x102: 0x0504}
	r := newRig(t, m, "")
	testenv.Must(t, r.SetLinkUp(false))
	if mac := r.Info().MAC; mac != (packet.MAC{2, 1, 2, 3, 4, 5}) || !r.InSoftware().LinkDown {
		t.Errorf("the address is %v, and software does %+v", mac, r.InSoftware())
	}
}

func TestFiltersAndCounters(t *testing.T) {
	forEach(t, func(t *testing.T, id uint16) {
		r := newRig(t, newModel(t, id), "")
		var addresses [2][]packet.MAC
		for i := range byte(40) {
			addresses[i%2] = append(addresses[i%2], packet.MAC{2 | i%2, 0, 0, 0, 0, i})
		}
		for _, n := range [][2]int{{7, 7}, {7, 8}, {14, 0}, {15, 1}, {0, 20}, {0, 0}} {
			testenv.Must(t, r.SetFilter(ethdev.Filter{Unicast: addresses[0][:n[0]], Multicast: addresses[1][:n[1]]}))
			if r.InSoftware().Filter != (n[0]+n[1] > 14) {
				t.Errorf("with %v addresses, software does %+v", n, r.InSoftware())
			}
			for kind, list := range addresses {
				for i, mac := range list {
					if got := len(r.echo(mac, 60)) == 1; got != (i < n[kind]) {
						t.Errorf("with %v addresses, a frame for %v passed: %v", n, mac, got)
					}
				}
			}
		}
		r.device.Do(func() { r.model.Registers[0x4010], r.model.Registers[0x4000], r.model.Registers[0xc030] = 5, 3, 2 })
		r.Stats() // reading twice must not count twice
		if drops, want := r.Stats().Drops, map[bool]uint64{true: 5, false: 7}[id == model.Intel82574]; drops[ethdev.RxMissed] != want || drops[ethdev.RxError] != 3 {
			t.Errorf("drops %v, want %d missed and 3 errors", drops, want)
		}
	}, model.Intel82574, model.Intel82576, model.I211)
}

func TestVirtualFunctionOutlivesAResetOfThePF(t *testing.T) {
	r := newRig(t, newModel(t, model.Virtual), ",vlan=7,vlan=9")
	testenv.Must(t, r.SetMAC(packet.MAC{2, 0, 0, 0, 0, 7}))
	r.echo(r.model.MAC, 60)
	r.device.Do(func() { r.model.Registers[0xf10] = 5 })
	r.DeviceCounters()
	r.device.Do(func() { r.model.ResetPF(); r.model.Requests = nil })
	if n := r.DeviceCounters()["rx_packets"]; n != 5 {
		t.Errorf("the reset made 5 packets %d", n)
	}
	await(t, "frames pass again", func() bool { return len(r.echo(r.Info().MAC, 5000)) > 0 })
	r.device.Do(func() { // reset, address, longest frame, no groups, all multicast, and VLANs 7, 9 and 0
		if want := []uint32{1, 2, 5, 3, 0x20006, 0x10004, 0x10004, 0x10004}; !slices.Equal(r.model.Requests, want) {
			t.Errorf("it asked for %#x, want %#x", r.model.Requests, want)
		}
	})
}

func TestVirtualFunctionsFurtherAddresses(t *testing.T) {
	r := newRig(t, newModel(t, model.Virtual), "")
	want := func(n int) {
		t.Helper()
		var kept int
		if r.device.Do(func() { kept = r.model.Unicast }); kept != n {
			t.Errorf("the PF keeps %d addresses, want %d", kept, n)
		}
	}
	addresses := []packet.MAC{{2, 1}, {2, 2}}
	r.device.Do(func() { r.model.Untrusted = true })
	testenv.WantError(t, r.SetFilter(ethdev.Filter{Unicast: addresses}), "trust on")
	testenv.Must(t, r.SetFilter(ethdev.Filter{VLANs: []uint16{7}}))
	r.device.Do(func() { r.model.Untrusted, r.model.LastRoom = false, true })
	testenv.WantError(t, r.SetFilter(ethdev.Filter{Unicast: addresses}), "refused")
	want(0)
	r.device.Do(func() { r.model.LastRoom = false })
	for _, n := range []int{2, 0, 2, 1} {
		testenv.Must(t, r.SetFilter(ethdev.Filter{Unicast: addresses[:n]}))
		want(n)
	}
	r.rx.Release()
	r.tx.Release()
	testenv.Must(t, r.Stop())
	want(0)
}

// echoCorrupted returns frames while the model changes bits of its descriptors. The rig checks for leaks.
func echoCorrupted(t *testing.T, id uint16, seed uint64) (passed int) {
	m, random := newModel(t, id), rand.New(rand.NewPCG(seed, 0))
	m.Corrupt = func(descriptor []byte) {
		for random.IntN(8) == 0 {
			descriptor[random.IntN(len(descriptor))] ^= 1 << random.IntN(8)
		}
	}
	r := newRig(t, m, "")
	for i := range 200 {
		for _, frame := range r.echo(m.MAC, []int{60, 1514, 9000}[i%3]) {
			if passed++; len(frame) > r.Info().MaxFrame() {
				t.Errorf("seed %d: a frame of %d bytes", seed, len(frame))
			}
		}
	}
	return passed
}

func TestBadDescriptors(t *testing.T) {
	forEach(t, func(t *testing.T, id uint16) {
		passed := 0
		for seed := range uint64(8) {
			passed += echoCorrupted(t, id, seed)
		}
		if passed < 100 || passed >= 8*200 {
			t.Errorf("%d frames passed", passed)
		}
	}, model.Intel82574, model.Intel82576, model.Virtual)
}

func FuzzDescriptors(f *testing.F) {
	f.Add(uint64(1))
	f.Fuzz(func(t *testing.T, seed uint64) { echoCorrupted(t, model.Virtual, seed) }) // which opens fastest
}

func TestEveryCallMayFail(t *testing.T) {
	forEach(t, func(t *testing.T, id uint16) {
		m := newModel(t, id)
		rt, device := sim.Start(t, m)
		pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
		testenv.Must(t, err)
		for n, call := 1, "none yet"; call != ""; n++ {
			finish := device.Host().FailCall(n, unix.EIO)
			port, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pool, Depth: 64})
			if call = finish(); err == nil {
				testenv.Must(t, port.Close())
			} else if call == "" {
				t.Fatal(err)
			}
			if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() || call == "" && n < 50 {
				t.Fatalf("after call %d, %q, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
			}
		}
	}, model.Intel82574, model.Intel82576, model.Virtual)
}

func TestOpenErrors(t *testing.T) {
	refuses := func(want string, id uint16, keys string, config ethdev.Config, change func(*model.Model)) {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			m := newModel(t, id)
			if change != nil {
				change(m)
			}
			rt, device := sim.Start(t, m)
			_, err := ethdev.Open(rt, device.Address()+keys, config)
			if keys == "" {
				_, typed := e1000.Open(rt, e1000.Options{Address: device.Address()}, config)
				testenv.WantError(t, typed, want)
			}
			testenv.WantError(t, err, want)
		})
	}
	var usual ethdev.Config
	refuses("8086:10e6", 0x10e6, "", usual, nil)
	refuses("the I211 has at most 2", model.I211, "", ethdev.Config{Queues: 3}, nil)
	refuses("64 to 4096", model.Intel82574, "", ethdev.Config{Depth: 32}, nil)
	refuses("0 to 4095", model.Virtual, ",vlan=4096", usual, nil)
	refuses("speed", model.I350, ",speed=1", usual, nil)
	refuses("fibre", model.I350, "", usual, func(m *model.Model) { m.Registers[0x18] = 3 << 22 })
	refuses("no valid Ethernet address", model.I350, "", usual, func(m *model.Model) { m.MAC = packet.MAC{} })
	refuses("does not let go", model.Intel82576, "", usual, func(m *model.Model) { m.Registers[0x5b5c] = 2 << 16 })
	refuses("clock does not start", model.I211, "", usual, func(m *model.Model) { m.DeadPLL = 100 })
}

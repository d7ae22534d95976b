package vfio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/vhost"
)

const vhostQueues = 2

// echoingVirtioUser starts a DPDK front end that sends back what it receives.
func echoingVirtioUser(t *testing.T, socket, keys string, args ...string) *testpmd.Process {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return testpmd.Run(t, testpmd.Options{
		CPU: cpu, Huge: true, EAL: []string{"--vdev", "net_virtio_user0,queues=2,queue_size=1024,path=" + socket + "," + keys},
		Args: append([]string{"--forward-mode=io", "--port-topology=loop", "--rxq=2", "--txq=2", "--rxd=1024", "--txd=1024"}, args...),
	})
}

// vhostPort is a back end in this process.
type vhostPort struct {
	*ethdev.Port
	cache *mbuf.Cache
	rx    [vhostQueues]*ethdev.RxQueue
	tx    [vhostQueues]*ethdev.TxQueue
}

func openVhostPort(t *testing.T, o vhost.Options) *vhostPort {
	check := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	check(err)
	port, err := vhost.Open(rt, o, ethdev.Config{Pool: pool, Queues: vhostQueues})
	check(err)
	p := &vhostPort{Port: port, cache: pooltest.Cache(t, pool)}
	for i := range vhostQueues {
		rx, rxErr := port.LeaseRx(i, p.cache)
		tx, txErr := port.LeaseTx(i, p.cache)
		check(rxErr, txErr)
		t.Cleanup(func() { rx.Release(); tx.Release() })
		p.rx[i], p.tx[i] = rx, tx
	}
	return p
}

// vhostFrame is the n'th of a stream that a byte names.
func vhostFrame(stream byte, n, longest int) []byte {
	f := binary.BigEndian.AppendUint32([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, stream, 0x88, 0xb5}, uint32(n))
	length := 60
	if n%16 == 0 {
		length += n / 16 * 97 % (longest - length)
	}
	for len(f) < length {
		f = append(f, byte(n+len(f)*7))
	}
	return f
}

// echo requires count frames of a stream to come back on each queue, intact and
// in order. Those of other streams are ignored, and more are left in flight.
func (p *vhostPort) echo(t *testing.T, stream byte, count, longest int) {
	t.Helper()
	const window = 256 // what the front end's rings hold without loss
	var sent, received [vhostQueues]int
	burst := make([]mbuf.Buf, 32)
	for progress := time.Now(); min(received[0], received[1]) < count; {
		if time.Since(progress) > testenv.Patience || received[0] > 0 && !p.Link().Up {
			t.Fatalf("%v of %v frames came back: %+v, %+v", received, sent, p.Link(), p.Stats())
		}
		for q := range vhostQueues {
			for _, b := range burst[:p.rx[q].Receive(burst)] {
				got := pooltest.Bytes(b)
				if p.cache.Free(b); got[11] != stream {
					continue
				}
				if want := vhostFrame(stream, received[q], longest); !bytes.Equal(got, want) {
					t.Fatalf("queue %d: got %d bytes, %.20x; want %d, %.20x", q, len(got), got, len(want), want)
				}
				received[q]++
				progress = time.Now()
			}
			n := min(len(burst), window-(sent[q]-received[q]))
			for i := range n {
				burst[i] = pooltest.Packet(t, p.cache, vhostFrame(stream, sent[q]+i, longest))
			}
			sent[q] += p.tx[q].SendOrDrop(burst[:n])
		}
	}
}

func TestVhostWithDPDK(t *testing.T) {
	socket := testenv.SocketPath(t)
	p := openVhostPort(t, vhost.Options{Socket: socket})
	for i, keys := range []string{
		"packed_vq=0,in_order=1,mrg_rxbuf=1", "packed_vq=0,in_order=0,mrg_rxbuf=0", "packed_vq=0,in_order=0,mrg_rxbuf=1",
		"packed_vq=1,in_order=1,mrg_rxbuf=0", "packed_vq=1,in_order=0,mrg_rxbuf=1", "packed_vq=1,in_order=1,mrg_rxbuf=1",
	} {
		// Each front end is killed with frames in flight, and the next takes its place.
		t.Run(keys, func(t *testing.T) {
			longest, args := 1514, []string(nil)
			if strings.HasSuffix(keys, "mrg_rxbuf=1") {
				longest, args = 7000, []string{"--max-pkt-len=9000", "--rx-offloads=0x2000", "--tx-offloads=0x8000"} // scatter and gather
			}
			echoingVirtioUser(t, socket, keys, args...)
			p.echo(t, byte(i), 10000, longest)
		})
		testenv.Eventually(t, "the link to go down", func() bool { return !p.Link().Up })
	}
}

func TestVhostRestartsUnderDPDK(t *testing.T) {
	testenv.Program(t, "dpdk-testpmd", "dpdk dpdk-dev")
	lab := newVhostLab(t)
	flowing := regexp.MustCompile(`RX-packets: [1-9]\d{3}`)
	for _, keys := range []string{"server=1,packed_vq=0", "server=1,packed_vq=1"} {
		t.Run(keys, func(t *testing.T) {
			socket := lab.path("s")
			defer os.Remove(socket)
			args := []string{"--vdev", "net_vhost0,client=1,iface=" + socket, "--rxq=2", "--txq=2"}
			// The first back end sends nothing, as DPDK discards what arrives while its port starts.
			kill := lab.forward(t, args...)
			frontEnd := echoingVirtioUser(t, socket, keys, "--no-flush-rx")
			testenv.Eventually(t, "the port to start", func() bool { return strings.Contains(frontEnd.Output(), "RX-packets") })
			kill()
			kill = lab.forward(t, append(args, "--tx-first")...)
			testenv.Eventually(t, "frames to circle", func() bool { return flowing.MatchString(frontEnd.Output()) })
			kill()
			openVhostPort(t, vhost.Options{Socket: socket, Client: true}).echo(t, 0xff, 5000, 1514)
		})
	}
}

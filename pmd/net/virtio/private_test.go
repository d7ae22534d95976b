package virtio_test

import (
	"bytes"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	wire "github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// view maps the files that a fakeBackEnd has been sent, and returns a search of them.
func view(t *testing.T, files chan *os.File) (sees func([]byte) bool) {
	var memory []shm.Mapping
	for range len(files) {
		file := <-files
		info, err := file.Stat()
		testenv.Must(t, err)
		m, err := shm.Map(int(file.Fd()), 0, uint64(info.Size()))
		testenv.Must(t, err, file.Close())
		t.Cleanup(func() { testenv.Must(t, m.Close()) })
		memory = append(memory, m)
	}
	return func(data []byte) bool {
		return slices.ContainsFunc(memory, func(m shm.Mapping) bool { return bytes.Contains(m.Bytes, data) })
	}
}

func TestBackEndSeesOnlyWhatItIsSent(t *testing.T) {
	for keys, shared := range map[string]bool{"": false, ",share-pool=1": true} {
		path := testenv.SocketPath(t)
		port, err := ethdev.Open(porttest.Runtime(t), "net_virtio_user0,path="+path+keys, ethdev.Config{})
		testenv.Must(t, err)
		e, others, sent := lease(t, port), pooltest.Noise(1, 100), frame(stranger, 2, 100)
		held := pooltest.Packet(t, e.cache, others)
		for round := range 2 {
			files, hangUp := fakeBackEnd(t, path, wire.Version1)
			e.awaitUp()
			sees := view(t, files)
			if sees(others) != shared || sees(sent) != (shared && round > 0) {
				t.Errorf("%q: back end %d sees another port's packet: %t; the last back end's: %t", keys, round, sees(others), sees(sent))
			}
			// The bytes that were trimmed off are not the back end's either.
			trimmed := pooltest.Noise(3, 40)
			b := pooltest.Packet(t, e.cache, slices.Concat(trimmed, sent, trimmed))
			b.TrimFront(len(trimmed))
			b.TrimBack(len(trimmed))
			if e.tx[0].SendOrDrop([]mbuf.Buf{b}); !sees(sent) || sees(trimmed[:20]) != shared {
				t.Errorf("%q: it sees its packet: %t; the bytes around it: %t", keys, sees(sent), sees(trimmed[:20]))
			}
			hangUp()
			e.awaitDown("back end")
		}
		e.cache.Free(held)
	}
}

// So a back end cannot change them, and they may outlive the port.
func TestReceivedPacketsAreInThePortsPool(t *testing.T) {
	path, rt := testenv.SocketPath(t), porttest.Runtime(t)
	pool := newPool(t, rt, mbuf.PoolConfig{Size: 64, Headroom: -1})
	port, err := ethdev.Open(rt, "net_virtio_user0,path="+path, ethdev.Config{Pool: pool})
	testenv.Must(t, err)
	front, back := lease(t, port), openDevice(t, "net_vhost0,iface="+path, 1)
	front.awaitUp()
	back.awaitUp()
	want := [][]byte{frame(stranger, 1, 64), frame(stranger, 2, 9000), frame(stranger, 3, 1514)}
	for _, data := range want {
		back.offer(0, data)
	}
	// Frames wait while the pool is empty, even in the middle of one.
	hoard, got := make([]mbuf.Buf, pool.Size()), make([]mbuf.Buf, len(want))
	hoard = hoard[:front.cache.AllocBurst(hoard)]
	for n := 0; n < len(want); hoard = hoard[1:] {
		n += front.rx[0].Receive(got[n:])
		front.cache.Free(hoard[0])
	}
	front.cache.Free(hoard...)
	front.rx[0].Release()
	front.tx[0].Release()
	if testenv.Must(t, front.Close()); len(mbuf.Pools(rt.Memory())) != 1 || front.Stats().RxNoBuf == 0 {
		t.Errorf("%d pools are left: %+v", len(mbuf.Pools(rt.Memory())), front.Stats())
	}
	for i, b := range got {
		for segment := b; !segment.IsZero(); segment = segment.Next() {
			if segment.DataPool() != pool {
				t.Errorf("frame %d is in pool %s", i, segment.DataPool().Name())
			}
		}
		if !bytes.Equal(pooltest.Bytes(b), want[i]) || b.Port() != front.ID() {
			t.Errorf("frame %d is %.40x, from port %d", i, b.Bytes(), b.Port())
		}
	}
	front.cache.Free(got...)
}

func TestPacketLargerThanTheRingIsCut(t *testing.T) {
	const tcpAt, payload, size = packet.EthernetLen + packet.IPv4Len, 100_000, 1000
	path := testenv.SocketPath(t)
	front, back := openDevice(t, "net_virtio_user0,queue_size=8,path="+path, 1), openDevice(t, "net_vhost0,tso=1,iface="+path, 1)
	front.awaitUp()
	back.awaitUp()
	for from, to := range map[*end]*end{front: back, back: front} {
		for _, payload := range []int{payload / 2, payload} {
			data := frame(stranger, 0, tcpAt+packet.TCPLen+payload)
			packet.Ethernet(data).Encode(packet.EthernetFields{Destination: stranger, Type: packet.EtherTypeIPv4})
			ip := packet.IPv4(data[packet.EthernetLen:min(len(data), math.MaxUint16)])
			ip.Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: packet.ProtocolTCP, TTL: 64})
			if len(data) > math.MaxUint16 {
				ip.SetTotalLen(0) // as in Linux's BIG TCP
			}
			packet.TCP(data[tcpAt:]).Encode(packet.TCPFields{SourcePort: 9, DestinationPort: 9, Flags: packet.TCPAck})
			burst := []mbuf.Buf{pooltest.Packet(t, from.cache, data)}
			burst[0].SetUnfinishedChecksum(tcpAt, 16)
			burst[0].SetSegmentSize(size)
			var got []byte
			testenv.Eventually(t, "the payload arrives", func() bool {
				burst = burst[from.tx[0].Send(burst):]
				for _, f := range to.receive(0) {
					got = append(got, f[tcpAt+packet.TCPLen:]...)
				}
				return len(got) >= payload || from.Stats().TxDropped > 0
			})
			if !bytes.Equal(got, data[tcpAt+packet.TCPLen:]) {
				t.Errorf("%s: %d bytes of %d arrived: %+v", from.Name(), len(got), payload, from.Stats())
			}
		}
	}
}

func TestOtherUsersPeer(t *testing.T) {
	for _, device := range []string{"net_virtio_user0,server=1,path=", "net_vhost0,iface=", "net_virtio_user0,path=", "net_vhost0,client=1,iface="} {
		for keys, want := range map[string]string{"": "peer-user=4321", ",peer-user=4321": ""} {
			path, listens := "@"+testenv.SocketPath(t), strings.Contains(device, "server") || strings.Contains(device, "0,iface")
			var conn net.Conn
			var listener net.Listener
			var err error
			if !listens {
				testenv.AsUser(t, 4321, func() { listener, err = net.Listen("unix", path) })
				testenv.Must(t, err)
				defer listener.Close()
			}
			e := openDevice(t, device+path+keys, 1)
			if listens {
				testenv.AsUser(t, 4321, func() { conn, err = net.Dial("unix", path) })
			} else {
				conn, err = listener.Accept()
			}
			testenv.Must(t, err)
			defer conn.Close()
			switch {
			case want != "":
				e.awaitDown(want)
			case e.Driver() == "net_vhost":
				e.awaitDown("the front end is connected")
			default:
				_, err := conn.Read(make([]byte, 1))
				testenv.Must(t, err)
			}
		}
	}
}

func TestPathThatIsNoSocket(t *testing.T) {
	rt, file := porttest.Runtime(t), testenv.SocketPath(t)
	testenv.Must(t, os.WriteFile(file, nil, 0o600))
	for path, want := range map[string]string{"/dev/vhost-net": "net_tap", "/dev/vhost-vdpa-0": "not supported", file: "not a socket", file + "\x1b": `\x1b`} {
		_, err := ethdev.Open(rt, "virtio_user0,speed=0xFFFFFFFF,queue_size=0400,path="+path, ethdev.Config{})
		testenv.WantError(t, err, want)
	}
}

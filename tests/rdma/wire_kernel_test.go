package rdma_test

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/rxe"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/rdma/rds"
)

const wireSetUp = `
	ip link set lo up
	ip link set eth0 up
	ip addr add 192.0.2.2/24 dev eth0
	rdma link add rxe0 type rxe netdev eth0`

// wireEndpoints is what the host and the guest tell each other.
type wireEndpoints struct{ RC, UD rdma.Endpoint }

// wireSide is one side of TestModelAgainstKernelRxe.
type wireSide struct{ rc, ud wireEnd }

func newWireSide(t *testing.T, d *rdma.Device) (wireSide, string) {
	// An emulated guest can be slow to answer.
	s := wireSide{newWireEnd(t, d, rdma.QPConfig{Timeout: 4 * time.Second}), newWireEnd(t, d, rdma.QPConfig{Transport: rdma.UD, QKey: 0x1111})}
	s.rc.postReceives()
	_, err := s.ud.qp.PostReceive([]rdma.Receive{{SGEs: s.ud.span(0, 2048)}})
	own := wireEndpoints{s.rc.qp.Endpoint(), s.ud.qp.Endpoint()}
	own.RC.Memory = s.rc.mr.Remote()
	text, encodeErr := json.Marshal(own)
	testenv.Must(t, err, encodeErr)
	return s, string(text)
}

func (s wireSide) connect(text string) (peer wireEndpoints) {
	testenv.Must(s.rc.t, json.Unmarshal([]byte(text), &peer))
	testenv.Must(s.rc.t, s.rc.qp.Connect(peer.RC))
	return peer
}

func (s wireSide) act(peer wireEndpoints) {
	s.rc.exercise(peer.RC.Memory)
	ah, err := s.ud.pd.NewAH(rdma.AHConfig{Addr: peer.UD.Addr})
	testenv.Must(s.ud.t, err)
	n := copy(s.ud.mr.Bytes()[4096:], "a datagram")
	s.ud.do(rdma.Send{SGEs: s.ud.span(4096, n), Dest: rdma.Dest{AH: ah, QPN: peer.UD.QPN, QKey: peer.UD.QKey}})
}

func (s wireSide) check(peer wireEndpoints) {
	s.rc.checkExercised()
	for _, c := range s.ud.await(1) {
		if got := string(s.ud.mr.Bytes()[rdma.GRHSize:max(c.Len, rdma.GRHSize)]); c.Status != rdma.OK || c.SrcQPN != peer.UD.QPN || got != "a datagram" {
			s.ud.t.Errorf("the datagram is %q: %+v", got, c)
		}
	}
}

// TestModelAgainstKernelRxe has each of the hns model and Linux's Soft-RoCE write,
// read, send and count on the other.
func TestModelAgainstKernelRxe(t *testing.T) {
	if guest.Inside() {
		device, err := rdma.Open(wireRuntime(t, eal.Config{}), "rxe0", rdma.Config{})
		testenv.Must(t, err)
		side, own := newWireSide(t, device)
		fmt.Println("endpoints", own, "end")
		input := bufio.NewScanner(os.Stdin)
		input.Scan()
		peer := side.connect(input.Text())
		fmt.Println("your turn")
		input.Scan()
		side.check(peer)
		side.act(peer)
		return
	}
	device, tap := wireHNS(t, 1, false)
	testenv.Program(t, "rdma", "iproute2")
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testenv.Must(t, err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "wire"), os.NewFile(uintptr(fds[1]), "wire")
	defer theirs.Close()
	wire, err := net.FileConn(ours)
	testenv.Must(t, err, ours.Close())
	defer wire.Close()
	// QEMU's stream back end puts a big-endian length before each frame.
	tap.run(t, func(frame []byte) {
		_, _ = wire.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)) // the guest may have ended
	})
	go func() {
		for length := uint32(0); binary.Read(wire, binary.BigEndian, &length) == nil; {
			frame := make([]byte, length)
			if _, err := io.ReadFull(wire, frame); err == nil {
				tap.inject(frame)
			}
		}
	}()
	g := guest.StartTest(t, guest.Config{
		HostUsr: true, Modules: []string{"virtio_pci", "virtio_net", "crc32_generic", "ib_uverbs", "rdma_rxe"}, Files: []*os.File{theirs},
		Args: []string{"-netdev", "stream,id=wire,server=off,addr.type=fd,addr.str=3", "-device", "virtio-net-pci,netdev=wire,romfile="},
	}, wireSetUp)
	g.Expect("} end")
	side, own := newWireSide(t, device)
	peer := side.connect(regexp.MustCompile(`endpoints (.*) end`).FindStringSubmatch(g.Output())[1])
	g.Send(own)
	g.Expect("your turn")
	side.act(peer)
	g.Send("done")
	g.Wait()
	side.check(peer)
}

// TestRDS checks the answers that package rds documents for the kernel's transports.
func TestRDS(t *testing.T) {
	if !guest.Inside() {
		testenv.Program(t, "rdma", "iproute2")
		guest.Test(t, guest.Config{HostUsr: true, Modules: []string{"dummy", "crc32_generic", "ib_uverbs", "rdma_rxe", "rds_tcp", "rds_rdma"}},
			"ip link add eth0 type dummy"+wireSetUp)
		return
	}
	results, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	testenv.Must(t, err)
	local := uint64(shm.Addr(results))
	open := func(port uint16, transport rds.Transport) (*rds.Conn, netip.AddrPort) {
		address := netip.AddrPortFrom(netip.MustParseAddr("192.0.2.2"), port)
		c, err := rds.Listen(address, rds.Config{Transport: transport})
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, c.Close()) })
		testenv.Must(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
		return c, address
	}
	for i, transport := range []rds.Transport{rds.TCP, rds.InfiniBand} {
		a, from := open(uint16(4000+2*i), transport)
		b, to := open(uint16(4001+2*i), transport)
		testenv.Must(t, a.Send(to, []byte("hello")))
		buffer := make([]byte, 16)
		if m, err := b.Receive(buffer); err != nil || m.From != from || string(buffer[:m.Len]) != "hello" {
			t.Errorf("transport %d delivered %q as %+v, %v", transport, buffer, m, err)
		}
		for op := rdma.OpFetchAdd; op <= rdma.OpMaskedCompareSwap; op++ {
			err := a.SendAtomic(to, nil, rds.Atomic{Op: op, Local: local, Notify: true})
			if transport == rds.TCP && !errors.Is(err, errors.ErrUnsupported) || transport == rds.InfiniBand && err != nil {
				t.Errorf("transport %d answered %v with %v", transport, op, err)
			}
		}
		testenv.Must(t, a.SetDeadline(time.Now().Add(300*time.Millisecond)))
		if m, err := a.Receive(buffer); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("transport %d notified %+v, %v", transport, m, err)
		}
	}

	// What the package refuses to encode, the kernel refuses too.
	good, err := rds.Atomic{Op: rdma.OpFetchAdd, Local: local}.AppendControl(nil)
	testenv.Must(t, err)
	fd, err := unix.Socket(unix.AF_RDS, unix.SOCK_SEQPACKET, 0)
	testenv.Must(t, err)
	defer unix.Close(fd)
	self := &unix.SockaddrInet4{Addr: [4]byte{192, 0, 2, 2}, Port: 4100}
	testenv.Must(t, unix.Bind(fd, self))
	short, misaligned, unknown := slices.Clone(good[:len(good)-8]), slices.Clone(good), slices.Clone(good)
	short[0] -= 8
	misaligned[unix.SizeofCmsghdr+8]++
	unknown[unix.SizeofCmsghdr-4] = 99
	for name, c := range map[string]struct {
		control []byte
		want    error
	}{"short": {short, unix.EINVAL}, "two": {slices.Concat(good, good), unix.EINVAL}, "unknown": {unknown, unix.EINVAL}, "misaligned": {misaligned, unix.EFAULT}} {
		_, ours := rds.ParseAtomic(c.control)
		if err := unix.Sendmsg(fd, []byte{0}, c.control, self, 0); !errors.Is(err, c.want) || ours == nil {
			t.Errorf("%s: the kernel says %v, want %v; we say %v", name, err, c.want, ours)
		}
	}
}

package flow_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp"
)

const (
	takenPort, keptPort = 5300, 5301
	// udpAddress is the server's too. Its neighbour entry is permanent, as Linux may drop a
	// datagram that meets one being flushed.
	udpAddress = "192.0.2.3"
	// victimVariable makes a test's process open a port, and wait to be killed.
	victimVariable = "GOPMD_TEST_VICTIM"
)

var takeUDP = flow.Rule{Count: true, Place: flow.Hardware, Match: flow.Match{Outer: flow.Headers{
	EtherType: flow.Is(packet.EtherTypeIPv4), Protocol: flow.Is(packet.ProtocolUDP), DstPort: flow.Is[uint16](takenPort),
}}}

// hosts are a client, Left, and a server, Right, whose interface "eth" the port shares.
type hosts struct {
	*testing.T
	netlab.Line
}

func xdpSharesPort(t *testing.T) {
	for name, mode := range map[string]afxdp.Mode{"Native": afxdp.ModeNative, "Generic": afxdp.ModeGeneric} {
		t.Run(name, func(t *testing.T) {
			options := afxdp.Options{Interface: "eth", Mode: mode}
			if os.Getenv(victimVariable) != "" {
				awaitKill(t, options)
			}
			h := newHosts(t)
			taken, kept := h.udp(takenPort), h.udp(keptPort)
			var sending sync.Mutex
			defer h.keepTalking(h.udp(keptPort+1), &sending)()
			// Whatever the native program, a veth may lose a frame that arrives as it is detached.
			detaching := func(end func()) {
				if mode == afxdp.ModeNative {
					sending.Lock()
					defer sending.Unlock()
				}
				end()
			}
			settings := h.settings()

			port := openXDP(t, h.Right, options, ethdev.Config{Isolated: true})
			h.linuxWorks(taken, kept) // there is no rule yet
			id, err := port.AddRule(takeUDP)
			testenv.Must(t, err, port.SetPromiscuous(true))
			h.portGets(port, taken, 10)
			if status, err := port.QueryRule(id); err != nil || status.Packets != 10 || port.Stats().RxPackets != 10 {
				t.Errorf("%+v, %v, %+v", status, err, port.Stats())
			}
			for range 1000 { // more than its rings hold, and nobody polls
				taken.send("unread")
			}
			h.linuxWorks(kept)
			testenv.Must(t, port.RemoveRule(id))
			h.linuxWorks(taken)
			_, err = port.AddRule(takeUDP)
			testenv.Must(t, err, port.SetLinkUp(false))
			h.linuxWorks(kept)
			detaching(func() { testenv.Must(t, port.Close()) })
			h.linuxWorks(taken, kept)
			if now := h.settings(); now != settings {
				t.Errorf("the link was\n%s\nand is left as\n%s", settings, now)
			}

			cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env = append(os.Environ(), victimVariable+"=1")
			victim := testprog.Start(t, h.Right, cmd).Await("the rule is in force")
			taken.send("for the victim")
			victim.Await("got a packet")
			h.linuxWorks(kept)
			detaching(func() {
				victim.Kill()
				testenv.Eventually(t, "the program and promiscuous mode end", func() bool { return !h.attrs().Xdp.Attached && h.attrs().Promisc == 0 })
			})
			h.linuxWorks(taken, kept)
		})
	}
}

func awaitKill(t *testing.T, o afxdp.Options) {
	port, err := afxdp.Open(porttest.Runtime(t), o, ethdev.Config{Isolated: true})
	testenv.Must(t, err)
	_, err = port.AddRule(takeUDP)
	testenv.Must(t, err, port.SetPromiscuous(true))
	cache := pooltest.Cache(t, port.Pool())
	rx, err := port.LeaseRx(0, cache)
	testenv.Must(t, err)
	fmt.Println("the rule is in force")
	testenv.Eventually(t, "a packet arrives", func() bool { return len(porttest.Receive(rx, cache)) > 0 })
	fmt.Println("got a packet")
	select {}
}

func newHosts(t *testing.T) hosts {
	h := hosts{t, netlab.Line{Left: netlab.ForTest(t), Right: netlab.ForTest(t)}}
	testenv.Must(t, netlab.Veth(netlab.End{In: h.Left, Name: "eth"}, netlab.End{In: h.Right, Name: "eth"}, netlab.VethOptions{Queues: 2}),
		h.Left.AddAddress("eth", netlab.LeftIPv4+"/24", netlab.LeftIPv6+"/64"), h.Right.AddAddress("eth", netlab.RightIPv4+"/24", netlab.RightIPv6+"/64", udpAddress+"/24"))
	testenv.Must(t, h.Left.Pin("eth", udpAddress, h.attrs().HardwareAddr))
	testprog.Start(t, h.Left, exec.Command("sleep", "600")) // through which the port finds the veth's other end
	return h
}

func (h hosts) attrs() *netlink.LinkAttrs {
	link, err := h.Right.Netlink.LinkByName("eth")
	testenv.Must(h, err)
	return link.Attrs()
}

// settings describes what a port might change at either end of the link.
func (h hosts) settings() (text string) {
	for _, host := range []*netlab.Namespace{h.Left, h.Right} {
		for _, option := range []string{"--show-features", "--show-channels"} {
			output, err := netlab.RunTool(h.T, host, "ethtool", "ethtool", option, "eth")
			testenv.Must(h, err)
			text += output
		}
	}
	a := h.attrs()
	return fmt.Sprint(text, a.Flags, a.Promisc, a.MTU, a.Xdp.Attached)
}

// linuxWorks checks the server's ARP, neighbour discovery, ping and TCP, and that its
// sockets get the next datagram and no earlier one.
func (h hosts) linuxWorks(sockets ...datagrams) {
	h.Helper()
	for _, s := range sockets {
		s.send("for Linux")
		if got, err := s.read(); string(got) != "for Linux" {
			h.Fatalf("%v got %q: %v", s.to.LocalAddr(), got, err)
		}
	}
	for _, address := range []string{netlab.RightIPv4, netlab.RightIPv6} {
		_, err := netlab.RunTool(h.T, h.Left, "iproute2", "ip", "neigh", "flush", "to", address)
		testenv.Must(h, err)
		netlab.CheckPing(h.T, h.Left, address)
	}
	endpoint := net.JoinHostPort(netlab.RightIPv4, "7000")
	netlab.EchoStream(h.T, h.Line, endpoint, endpoint, new(net.Dialer), 256<<10)
}

func (h hosts) portGets(port *ethdev.Port, from datagrams, n int) {
	cache := pooltest.Cache(h, port.Pool())
	rx, err := port.LeaseRx(0, cache)
	testenv.Must(h, err)
	defer rx.Release()
	for i := range n {
		text := fmt.Sprint("for the port ", i)
		from.send(text)
		var frames [][]byte
		testenv.Eventually(h, "the port gets a datagram", func() bool {
			frames = porttest.Receive(rx, cache)
			return len(frames) > 0
		})
		if len(frames) != 1 || !bytes.HasSuffix(frames[0], []byte(text)) {
			h.Fatalf("the port got %q, want %q", frames, text)
		}
	}
}

// keepTalking holds one TCP connection, as an SSH session would, and sends datagrams
// beside it, which nothing sends again. It returns the check that all of them arrived.
func (h hosts) keepTalking(beside datagrams, sending *sync.Mutex) (check func()) {
	var listener net.Listener
	var client net.Conn
	testenv.Must(h, h.Right.Do(func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(netlab.RightIPv4, "22"))
		return err
	}))
	defer listener.Close()
	testenv.Must(h, h.Left.Do(func() (err error) {
		client, err = net.Dial("tcp", listener.Addr().String())
		return err
	}))
	server, err := listener.Accept()
	testenv.Must(h, err)
	done := make(chan struct{})
	var talkers sync.WaitGroup
	talkers.Go(func() { _, _ = io.Copy(server, server) }) // the client reports a failure
	talkers.Go(func() {
		defer server.Close()
		defer client.Close()
		for i := uint32(0); ; i++ {
			_ = client.SetDeadline(time.Now().Add(testenv.Patience)) // it is open
			var echo uint32
			if binary.Write(client, binary.BigEndian, i) != nil || binary.Read(client, binary.BigEndian, &echo) != nil || echo != i {
				h.Errorf("the connection broke at message %d", i)
				return
			}
			sending.Lock()
			beside.send(fmt.Sprint(i))
			got, err := beside.read()
			if sending.Unlock(); string(got) != fmt.Sprint(i) {
				h.Errorf("datagram %d arrived as %q: %v", i, got, err)
				return
			}
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
	return func() {
		close(done)
		talkers.Wait()
	}
}

// datagrams is a UDP socket of the server, and the client's way to it.
type datagrams struct {
	t        *testing.T
	from, to *net.UDPConn
}

func (h hosts) udp(port int) datagrams {
	d, address := datagrams{t: h.T}, &net.UDPAddr{IP: net.ParseIP(udpAddress), Port: port}
	testenv.Must(h, h.Right.Do(func() (err error) {
		d.to, err = net.ListenUDP("udp", address)
		return err
	}), h.Left.Do(func() (err error) {
		d.from, err = net.DialUDP("udp", nil, address)
		return err
	}))
	h.Cleanup(func() { testenv.Must(h, d.from.Close(), d.to.Close()) })
	return d
}

func (d datagrams) send(text string) {
	if _, err := d.from.Write([]byte(text)); err != nil {
		d.t.Error(err)
	}
}

func (d datagrams) read() ([]byte, error) {
	data := make([]byte, 100)
	_ = d.to.SetDeadline(time.Now().Add(testenv.Patience)) // Read fails too
	n, err := d.to.Read(data)
	return data[:n], err
}

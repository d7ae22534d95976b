package rdma_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/rxe"
	"github.com/gopmd/gopmd/rdma"
)

// TestKernelRxe runs pmd/rxe on a real kernel, alone and with rdma-core's programs.
func TestKernelRxe(t *testing.T) {
	if !guest.Inside() {
		testenv.Program(t, "rdma", "iproute2")
		testenv.Program(t, "ibv_rc_pingpong", "ibverbs-utils")
		guest.Test(t, guest.Config{HostUsr: true, Modules: []string{"dummy", "crc32_generic", "ib_uverbs", "rdma_rxe"},
			Data: map[string][]byte{"/etc/libibverbs.d/rxe.driver": []byte("driver rxe\n")}}, `
			ip link add lab0 type dummy
			ip address add 192.0.2.1/24 dev lab0
			ip link set lo up
			ip link set lab0 up
			rdma link add rxe0 type rxe netdev lab0`)
		return
	}
	rt := verbsRuntime(t, eal.Config{})
	var d *rdma.Device
	testenv.Eventually(t, "the IPv4 GID", func() bool {
		d, _ = rdma.Open(rt, "rxe0,addr=192.0.2.1", rdma.Config{})
		return d != nil
	})
	_, err := rdma.Open(rt, "rdma_rxe0", rdma.Config{Loopback: rdma.LoopbackOn})
	vt.Refused(t, err, "no loopback indicator")
	runSuite(t, d, vt.Must(rdma.Open(rt, "lab0,class=rdma", rdma.Config{}))(t))
	t.Run("ibv_rc_pingpong", func(t *testing.T) { playIbvPingpong(t, d, "ibv_rc_pingpong", rdma.RC, 5000) })
	t.Run("ibv_ud_pingpong", func(t *testing.T) { playIbvPingpong(t, d, "ibv_ud_pingpong", rdma.UD, 1000) })
}

// playIbvPingpong is the server for one of rdma-core's examples.
func playIbvPingpong(t *testing.T, d *rdma.Device, program string, transport rdma.Transport, size int) {
	const rounds, qkey, filling = 50, 0x11111111, 0x7b // the last two are the programs' own
	listener := vt.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var output bytes.Buffer
	client := exec.CommandContext(ctx, program, strings.Fields(fmt.Sprintf("-d rxe0 -g 1 -s %d -n %d -p %d 127.0.0.1", size, rounds, listener.Addr().(*net.TCPAddr).Port))...)
	client.Stdout, client.Stderr = &output, &output
	vt.Check(t, client.Start(), listener.SetDeadline(time.Now().Add(testenv.Patience)))
	defer func() {
		if err := client.Wait(); err != nil || !strings.Contains(output.String(), fmt.Sprint(rounds, " iters in")) {
			t.Errorf("%s: %v\n%s", program, err, &output)
		}
	}()
	stream := vt.Must(listener.Accept())(t)
	defer stream.Close()

	// Each end sends LID:QPN:PSN:GID in hexadecimal, and a zero byte.
	var peer rdma.Endpoint
	var gid string
	vt.Must(fmt.Sscanf(vt.Must(bufio.NewReader(stream).ReadString(0))(t), "0000:%x:%x:%32s", &peer.QPN, &peer.PSN, &gid))(t)
	peer.Addr, _ = netip.AddrFromSlice(vt.Must(hex.DecodeString(gid))(t))
	s := vt.NewSide(t, d, rdma.QPConfig{Transport: transport, QKey: qkey})
	answer, header := rdma.Send{SGEs: s.At(0, size)}, 0
	if transport == rdma.RC {
		vt.Check(t, s.QP.Connect(peer))
	} else {
		answer.Dest, header = rdma.Dest{AH: vt.Must(s.PD.NewAH(rdma.AHConfig{Addr: peer.Addr}))(t), QPN: peer.QPN, QKey: qkey}, rdma.GRHSize
	}
	for range rounds {
		s.Recv(0, s.MR.SGE(0, header+size))
	}
	local := s.QP.Endpoint()
	vt.Must(fmt.Fprintf(stream, "0000:%06x:%06x:%x\x00", local.QPN, local.PSN, local.Addr.As16()))(t)

	for received, sent := 0, 0; sent < rounds; {
		switch c := s.Await(1)[0]; {
		case c.Status != rdma.OK || c.Op == rdma.OpReceive && int(c.Len) != header+size:
			t.Fatalf("after %d messages: %+v", received, c)
		case c.Op == rdma.OpSend:
			sent++
		default:
			if received++; received == 1 {
				s.Holds(header, bytes.Repeat([]byte{filling}, size))
			}
			s.Send(answer)
		}
	}
}

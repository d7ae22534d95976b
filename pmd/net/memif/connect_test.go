package memif_test

import (
	"bytes"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/memif"
)

// eachRole gives test the options of a port that stays, and of its peers.
func eachRole(t *testing.T, test func(t *testing.T, ours, peer memif.Options)) {
	for name, pair := range map[string][2]memif.Options{
		"Server":           {{Server: true}, {RingSize: 64}},
		"ServerOfZeroCopy": {{Server: true}, {RingSize: 64, ZeroCopy: true, SharePool: true}},
		"Client":           {{RingSize: 64}, {Server: true}},
		"ZeroCopyClient":   {{RingSize: 64, ZeroCopy: true, SharePool: true}, {Server: true}},
	} {
		t.Run(name, func(t *testing.T) {
			pair[0].Socket = testenv.SocketPath(t)
			pair[1].Socket = pair[0].Socket
			test(t, pair[0], pair[1])
		})
	}
}

func TestReconnection(t *testing.T) {
	eachRole(t, func(t *testing.T, ours, theirs memif.Options) {
		e, other := newHost(t).open(ours), newHost(t)
		var before resources
		for round := range 8 {
			peer := other.open(theirs)
			talk(e, peer)
			peer.close()
			e.waitDown("")
			if e.offer(0, frame(0, 64)) {
				t.Fatal("Send took a frame while the link was down")
			}
			if round == 0 {
				before = countResources(t)
			}
		}
		e.settle(before)
	})
}

func TestFramesSentBeforeLeavingArrive(t *testing.T) {
	eachRole(t, func(t *testing.T, ours, theirs memif.Options) {
		const count = 64 // a whole ring
		e, other := newHost(t).open(ours), newHost(t)
		peer := other.open(theirs)
		waitUp(e, peer)
		e.receive(0)
		for i := range count {
			e.until("the peer has sent", func() bool { return peer.offer(0, frame(i, 100)) })
		}
		closed := make(chan struct{})
		go func() { defer close(closed); peer.close() }()
		if !theirs.ZeroCopy { // or else closing waits, but not for long, for the frames to be read
			<-closed
			e.waitDown("")
		}
		var got [][]byte
		e.until("the frames arrive", func() bool {
			got = append(got, e.receive(0)...)
			return len(got) >= count || theirs.ZeroCopy && len(got)+int(e.Stats().RxMissed) == count
		})
		<-closed
		e.waitDown("")
		for i := range got {
			if !bytes.Equal(got[i], frame(i, 100)) {
				t.Fatalf("frame %d is %x", i, got[i])
			}
		}
		talk(e, other.open(theirs))
	})
}

func TestSocketFile(t *testing.T) {
	h, path := newHost(t), testenv.SocketPath(t)
	serve := func() error {
		_, err := memif.Open(newHost(t).rt, memif.Options{Server: true, Socket: path}, ethdev.Config{Pool: h.pool})
		return err
	}
	testenv.Must(t, os.WriteFile(path, []byte("precious"), 0o600))
	testenv.WantError(t, serve(), "not a socket")
	testenv.Must(t, os.Remove(path))

	stale, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: path})
	testenv.Must(t, err)
	stale.SetUnlinkOnClose(false)
	testenv.Must(t, stale.Close())
	client := h.open(memif.Options{Socket: path})
	client.waitDown("no server listens")
	server := h.open(memif.Options{Server: true, Socket: path})
	talk(server, client)

	testenv.WantError(t, serve(), "in use")
	talk(server, client)
	server.close()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Errorf("the socket file outlives its server: %v", err)
	}
}

func TestSocketOwner(t *testing.T) {
	testenv.Root(t)
	h, path := newHost(t), testenv.SocketPath(t)
	h.lease(ethdev.Open(h.rt, "net_memif0,role=server,socket-abstract=no,owner-uid=1234,owner-gid=5678,socket="+path, ethdev.Config{Pool: h.pool}))
	info, err := os.Lstat(path)
	testenv.Must(t, err)
	if stat := info.Sys().(*syscall.Stat_t); stat.Uid != 1234 || stat.Gid != 5678 || info.Mode().Perm() != 0o660 {
		t.Errorf("the socket belongs to %d:%d, with mode %v", stat.Uid, stat.Gid, info.Mode())
	}
}

func TestSeveralIDsOnASocket(t *testing.T) {
	h, socket := newHost(t), "@"+testenv.SocketPath(t)
	open := func(server bool, id uint32) *end {
		return h.open(memif.Options{Server: server, ID: id, Socket: socket, RingSize: 64})
	}
	server1, server2 := open(true, 1), open(true, 1<<31)
	client2, client1 := open(false, 1<<31), open(false, 1)
	talk(server1, client1)
	talk(server2, client2)
	_, err := memif.Open(h.rt, memif.Options{Server: true, ID: 1, Socket: socket}, ethdev.Config{Pool: h.pool})
	testenv.WantError(t, err, "already serves id 1")

	second, lost := open(false, 1), open(false, 3)
	second.waitDown("id 1 already has a client")
	lost.waitDown("no port has id 3")
	talk(server1, client1)
	client1.close()
	talk(server1, second)
	server1.close()
	talk(server2, client2)
	talk(open(true, 3), lost)
}

func TestSecret(t *testing.T) {
	h, socket, secret := newHost(t), testenv.SocketPath(t), strings.Repeat("s", 24)
	server := h.open(memif.Options{Server: true, Socket: socket, Secret: secret})
	for _, wrong := range []string{"", secret[:22], secret[:22] + "ts"} {
		client := h.open(memif.Options{Socket: socket, Secret: wrong})
		client.waitDown("secret is wrong")
		server.waitDown("secret is wrong")
		client.close()
	}
	for _, right := range []string{secret, secret[:23]} {
		client := h.open(memif.Options{Socket: socket, Secret: right})
		talk(server, client)
		client.close()
		server.waitDown("")
	}
}

func TestDeviceArgs(t *testing.T) {
	h, socket := newHost(t), testenv.SocketPath(t)
	open := func(keys string) (*ethdev.Port, error) {
		return ethdev.Open(h.rt, keys+",socket="+socket, ethdev.Config{Pool: h.pool})
	}
	for keys, want := range map[string]string{
		"role=both":                         "give one of client, server",
		"rsize=0":                           "from 1 to 14",
		"rsize=15":                          "from 1 to 14",
		"bsize=65536":                       "from 1 to 65535",
		"rsize=14,bsize=65535":              "exceed 2 GiB",
		"role=server,zero-copy=yes":         "only a client",
		"role=server,owner-uid=1":           "socket-abstract=no",
		"mac=01:00:00:00:00:01":             "unicast",
		"share-pool=yes":                    "add zero-copy=yes",
		"mode=ip,zero-copy,share-pool":      "IP mode copies",
		"peer-user=no such":                 "names no user",
		"colour=red":                        "known keys are: bsize",
		"secret=" + strings.Repeat("s", 25): "at most 24 bytes",
	} {
		_, err := open("net_memif0," + keys)
		testenv.WantError(t, err, want)
	}
	for want, o := range map[string]memif.Options{
		"power of two": {Socket: socket, RingSize: 100},
		"use 1 to 107": {Socket: socket + strings.Repeat("s", 108)},
	} {
		_, err := memif.Open(h.rt, o, ethdev.Config{Pool: h.pool})
		testenv.WantError(t, err, want)
	}
	server := h.lease(open("net_memif0, Role=MASTER, id=0x10, mac=02:00:00:00:00:07"))
	talk(server, h.lease(open("net_memif1,id=16,rsize=3,bsize=200")))
	if got := server.Info().MAC.String(); got != "02:00:00:00:00:07" {
		t.Errorf("the address is %s", got)
	}
}

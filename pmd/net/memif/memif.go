// Package memif is the net_memif driver: a link to another process, or to the
// same one, through shared memory. It speaks the protocol of DPDK and VPP.
//
// A server listens on a Unix socket; a client connects, and supplies the
// memory. Either may start first, and either reconnects when the other goes
// away. A peer that breaks the protocol loses the link, with the reason in
// [ethdev.Link]; it cannot reach this process's memory, unless it was given
// SharePool.
//
// The keys are DPDK's: role, id, socket, socket-abstract, owner-uid, owner-gid,
// secret, mac, bsize, rsize (the base-2 logarithm of RingSize) and zero-copy.
// The keys mode, peer-user and share-pool are additions.
package memif

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

const (
	driverName = "net_memif"

	// The defaults and limits are DPDK's.
	defaultSocket     = "/run/memif.sock"
	defaultRingSize   = 1024
	defaultBufferSize = 2048
	maxLog2RingSize   = 14
	maxRings          = 256 // in each direction
	maxRegions        = 256
	maxBufferSize     = math.MaxUint16
	maxOwner          = min(math.MaxUint32-1, math.MaxInt)
	maxSecret         = len(wire.Init{}.Secret)
	// shortSecret is how much of one DPDK, VPP and libmemif keep, before a NUL.
	shortSecret = maxSecret - 1
)

// Options describes a memif port. The zero value is a client of DPDK's default socket.
type Options struct {
	Name   string // of the port; made up if empty
	Server bool
	// ID tells apart the ports that share a socket. Both ends must agree.
	ID uint32
	// Socket is a path, or an abstract name after "@". The default is
	// "@/run/memif.sock".
	Socket string
	// PeerUser (peer-user) may run the peer, beside this user and root: a name, a
	// number or "any".
	PeerUser string
	// Owner is given a server's socket file. Its group, if any, may then connect.
	Owner *Owner
	// Secret, of at most 24 bytes, must be presented by a server's clients.
	Secret string

	// The client decides these.
	RingSize   int // a power of two from 2 to 16384; by default Config.Depth, or 1024
	BufferSize int // 2048 by default; longer frames span buffers
	// IP (mode=ip) has the link carry IP packets with no Ethernet header. The port
	// adds one to what it receives, and removes it from what it sends.
	IP bool
	// ZeroCopy, with SharePool, has the server read and write the pool's buffers
	// in place of BufferSize ones. Without SharePool the client still copies.
	ZeroCopy bool
	// SharePool (share-pool) lets the server of a ZeroCopy client read or change
	// any packet of Config.Pool, of any port, at any time: use it only with a
	// server that is trusted.
	SharePool bool
}

// Owner is a user and a group. Either may be -1, to leave it alone.
type Owner struct{ UID, GID int }

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Limits: readLimits, Open: openArgs})
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Name: args.Name(), Socket: defaultSocket}
	role, abstract, owner, id, log2RingSize := "client", true, Owner{-1, -1}, 0, 0
	mode := "ethernet"
	args.Choice("mode", &mode, "ethernet", "ip")
	args.Text("peer-user", &o.PeerUser)
	args.Bool("share-pool", &o.SharePool)
	args.Choice("role", &role, "client", "server", "slave", "master")
	args.Int("id", &id, 0, min(math.MaxUint32, math.MaxInt))
	args.Text("socket", &o.Socket)
	args.Bool("socket-abstract", &abstract)
	args.Int("owner-uid", &owner.UID, 0, maxOwner)
	args.Int("owner-gid", &owner.GID, 0, maxOwner)
	args.Text("secret", &o.Secret)
	args.Unmarshal("mac", &config.MAC)
	args.Int("bsize", &o.BufferSize, 1, maxBufferSize)
	args.Int("rsize", &log2RingSize, 1, maxLog2RingSize)
	args.Bool("zero-copy", &o.ZeroCopy)
	if err := args.Err(); err != nil {
		return nil, err
	}
	o.Server, o.ID, o.IP = role == "server" || role == "master", uint32(id), mode == "ip"
	if abstract {
		o.Socket = "@" + o.Socket
	}
	if owner != (Owner{-1, -1}) {
		o.Owner = &owner
	}
	if log2RingSize != 0 {
		o.RingSize = 1 << log2RingSize
	}
	return Open(rt, o, config)
}

// Open opens a memif port. Its link comes up once the peer is there; see
// [ethdev.Port.WaitLink].
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	if o.ZeroCopy && o.SharePool {
		config = kit.Reserve(config, 2*cmp.Or(o.RingSize, config.Depth, defaultRingSize)).ForPeer(fmt.Sprint(o.ID, " on ", o.Socket))
	}
	return ethdev.NewPort(rt, driverName, o.Name, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		o := o // a restart needs the defaults afresh
		o.Socket = cmp.Or(o.Socket, "@"+defaultSocket)
		o.RingSize = cmp.Or(o.RingSize, setup.Depth, defaultRingSize)
		if o.ZeroCopy && !o.SharePool && !o.Server {
			// Buffers that only the server reaches are what a copying client has.
			o.ZeroCopy, o.BufferSize = false, setup.Pool.DataRoom()
			setup.Log.Warn().Msg("copying, as zero-copy would show the server every port's packets: add share-pool=yes if it is trusted")
		}
		o.BufferSize = cmp.Or(o.BufferSize, defaultBufferSize)
		if err := o.check(setup); err != nil {
			return nil, err
		}
		return newDevice(rt, o, setup)
	})
}

func (o Options) check(setup ethdev.Setup) error {
	switch {
	case o.RingSize < 2 || o.RingSize > 1<<maxLog2RingSize || o.RingSize&(o.RingSize-1) != 0:
		return fmt.Errorf("ring size %d: choose a power of two from 2 to %d", o.RingSize, 1<<maxLog2RingSize)
	case o.BufferSize < 0 || o.BufferSize > maxBufferSize:
		return fmt.Errorf("buffer size %d: choose 1 to %d", o.BufferSize, maxBufferSize)
	case len(o.Secret) > maxSecret:
		return fmt.Errorf("the secret is too long: use at most %d bytes, or the first %d of one that DPDK or VPP was given", maxSecret, shortSecret)
	case setup.Queues > maxRings:
		return fmt.Errorf("%d queues: use at most %d", setup.Queues, maxRings)
	case o.Server && o.ZeroCopy:
		return errors.New("only a client can be zero-copy, as it supplies the memory: swap the roles")
	case o.SharePool && !o.ZeroCopy:
		return errors.New("only a zero-copy client shares its pool: add zero-copy=yes, or remove share-pool")
	case o.IP && o.ZeroCopy:
		return errors.New("a client in IP mode copies: remove zero-copy and share-pool")
	case o.Owner != nil && (!o.Server || strings.HasPrefix(o.Socket, "@")):
		return errors.New("only a server's socket file has an owner: add role=server,socket-abstract=no")
	case o.ZeroCopy && setup.Pool.CheckForPeer() != nil:
		return setup.Pool.CheckForPeer()
	case o.ZeroCopy && uint64(setup.Pool.Block().Size()) > math.MaxUint32:
		return errors.New("memif addresses at most 4 GiB: use a smaller pool, or no zero-copy")
	case !o.Server && newPlan(o, setup.RxQueues, setup.TxQueues, o.RingSize).size > math.MaxInt32:
		return errors.New("the rings and buffers would exceed 2 GiB: use fewer queues, or a smaller rsize or bsize")
	}
	return unixsock.CheckPath(o.Socket)
}

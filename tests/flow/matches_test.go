package flow_test

import (
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

// TestHardwareMatchesSoftware gives each kind of port random rules and frames, and
// checks every verdict, queue, mark and count against the reference in package flow.
func TestHardwareMatchesSoftware(t *testing.T) {
	t.Run("Software", func(t *testing.T) {
		t.Run("Plain", func(t *testing.T) { softwareMatches(t, 1, false) })
		t.Run("Isolated", func(t *testing.T) { softwareMatches(t, 2, true) })
	})
	t.Run("XDP", xdpMatchesSoftware)
	t.Run("MLX5", mlx5MatchesSoftware)
}

// TestSharesPortWithLinux checks that an isolated port gets what its rules match, while
// Linux goes on using the interface.
func TestSharesPortWithLinux(t *testing.T) {
	t.Run("XDP", xdpSharesPort)
	t.Run("MLX5", mlx5SharesPort)
}

func softwareMatches(t *testing.T, seed uint64, isolated bool) {
	const queues = 4
	wire, port, err := ringnet.OpenPair(porttest.Runtime(t), ringnet.Options{}, ringnet.Options{}, ethdev.Config{Queues: queues, Isolated: isolated})
	testenv.Must(t, err)
	cache := pooltest.Cache(t, wire.Pool())
	tx, err := wire.LeaseTx(0, cache)
	testenv.Must(t, err)
	defer tx.Release()
	g := flowtest.New(seed)
	g.Queues = queues
	subject{
		port: port, isolated: isolated,
		inject: func(frame []byte) bool { return porttest.Offer(t, tx, cache, frame) },
		place:  func(flow.Rule) flow.Place { return flow.Software },
	}.compare(t, g, 20, 24)
}

package mlx5_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
)

// Our driver forwards through Linux's vfio-pci and an IOMMU, and then does so
// again, which works only if it left the function fit to be opened.
func TestOverVFIO(t *testing.T) {
	const sessions = 2
	if guest.Inside() {
		address, err := pci.ParseAddress(pciproxy.Address(0))
		testenv.Must(t, err)
		testenv.Must(t, pci.Bind(host.Linux{}, address, "vfio-pci"))
		for range sessions {
			swapUntilTold(t, address.String())
		}
		return
	}
	m := peerModel(t, "ro-only")
	config := guest.Config{IOMMU: guest.DMAOnlyIOMMU, Hugepages: 32}
	pciproxy.Attach(t, &config, m)
	g := guest.StartTest(t, config, "")
	for range sessions {
		g.Expect("forwarding")
		checkMACSwap(t, g, m, 1514)
		g.Send("")
	}
	wantInOutput(t, g.Wait(), "--- PASS: TestOverVFIO")
	if left := m.Abandoned(); len(left)+m.FirmwarePages() > 0 {
		t.Errorf("the driver left %v and %d pages", left, m.FirmwarePages())
	}
}

// swapUntilTold returns frames to their senders until a line comes on standard input.
func swapUntilTold(t *testing.T, device string) {
	t.Helper()
	rt, err := eal.Init(eal.Config{})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, rt.Close()) }()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 4096})
	testenv.Must(t, err)
	port, err := ethdev.Open(rt, device, ethdev.Config{Pool: pool, Queues: rt.Workers()})
	testenv.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		_, _ = os.Stdin.Read(make([]byte, 1)) // an error ends the run too
	}()
	testenv.Must(t, rt.Run(ctx, func(w *eal.Worker) error {
		rx, tx, err := port.Queues(w)
		if err != nil {
			return err
		}
		burst := make([]mbuf.Buf, 32)
		rx.Receive(burst)
		fmt.Println("forwarding")
		for w.Running() {
			n := rx.Receive(burst)
			packet.SwapAddresses(burst[:n])
			tx.SendOrDrop(burst[:n])
		}
		return nil
	}))
}

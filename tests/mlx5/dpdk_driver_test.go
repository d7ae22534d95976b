package mlx5_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// DPDK's net_mlx5 runs on rdma-core and mlx5_ib, so this takes in their umems,
// UMRs and flow rules too. The first port sends by pointer, and the second inline.
func TestDPDKDriver(t *testing.T) {
	testenv.Program(t, "dpdk-testpmd", "dpdk-dev")
	models := []*mlx5model.Model{peerModel(t, "cx5"), peerModel(t, "bf3")}
	config := guest.Config{HostUsr: true, Hugepages: 48, Modules: []string{mlx5Core, "mlx5_ib", "ib_uverbs"}}
	pciproxy.Attach(t, &config, models[0], models[1])
	g := guest.Start(t, config, fmt.Sprintf(`
chmod 755 /
dpdk-testpmd --lcores=0@0,1@0 --in-memory --no-telemetry -m 64 -a %s -a %s,txqs_min_inline=0 -- \
	--total-num-mbufs=4096 --forward-mode=macswap --port-topology=loop --rxq=2 --txq=2 --rxd=512 --rss-udp \
	--max-pkt-len=9000 --enable-scatter --tx-offloads=0x8000`, pciproxy.Address(0), pciproxy.Address(1)))
	g.Expect("Press enter to exit")
	for _, m := range models {
		checkMACSwap(t, g, m, 6000)
	}
	g.Send("")
	output := g.Wait()
	if n := len(regexp.MustCompile(`Forward Stats for RX Port=.*\n +RX-packets: [1-9]`).FindAllString(output, -1)); n != 4 {
		t.Errorf("RSS gave frames to %d of 4 queues:\n%s", n, output)
	}
}

package soak

import (
	"os"
	"strings"

	"github.com/gopmd/gopmd/internal/testing/testpmd"
)

// dpdkWindow is too few packets to fill a ring, so that testpmd has no cause to
// drop one. Its counters die with it.
const dpdkWindow = depth / 2

// dpdkPeer is testpmd, which now and then takes the place of a lane's child.
type dpdkPeer struct {
	lane       *lane
	ours       *child
	socket     string
	huge       bool
	firstRound int
}

func (d *dpdkPeer) visit() {
	l := d.lane
	d.ours.stop()
	l.awaitLink(false)
	if strings.Contains(d.ours.device, "role=server") || strings.HasPrefix(d.ours.device, "net_vhost") {
		l.must(os.Remove(d.socket)) // DPDK does not replace a stale one
	}
	p, err := testpmd.Start(testpmd.Options{
		CPU: l.cpu, Huge: d.huge, EAL: []string{"--vdev", d.ours.device},
		Args: []string{"--forward-mode=io", "--port-topology=loop", "--total-num-mbufs=4096", "--rxd=256", "--txd=256"},
	})
	l.must(err)
	defer p.Kill()
	l.awaitLink(true)
	before := l.sent
	l.drain() // testpmd drops what comes before it has started its queues
	l.audit("testpmd's start", l.sent-before-1)

	l.window = dpdkWindow
	l.flow(4 * depth)
	l.audit("starvation beside testpmd", l.starvation().strike())
	l.flow(depth)
	p.Kill()
	l.window = 0
	l.sendIntoOutage()
	d.ours.start()
	l.awaitLink(true)
	l.audit("testpmd's kill", bothWays)
	l.happened["testpmd's kill"]++
}

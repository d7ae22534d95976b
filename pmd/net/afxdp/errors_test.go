package afxdp

import (
	"errors"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/ethtool"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func setMTU(l *lab, mtu int) func(netlink.Link) error {
	return func(link netlink.Link) error { return l.net.Netlink.LinkSetMTU(link, mtu) }
}

func TestBadSettings(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 2})
	for _, c := range []struct {
		keys   string
		config ethdev.Config
		want   []string
	}{
		{keys: "nowhere", want: []string{`"nowhere"`, "no such device"}},
		{keys: "a,speed=1", want: []string{"unknown key", "start_queue"}},
		{keys: "a,mode=hw", want: []string{"drv, skb"}},
		{keys: "a,start_queue=2", want: []string{`"a"`, "queue 2", "ethtool -L"}},
		{"a,queue_count=1", ethdev.Config{Queues: 2}, []string{"queue_count is 1"}},
		{"a", ethdev.Config{MTU: 30000}, []string{`"a"`, "MTU 30000 is too large", "ip link set"}},
		{"a", ethdev.Config{Depth: 4096}, []string{`"a"`, "2048 free buffers", "larger pool"}},
		{"a", ethdev.Config{Pool: l.newPool(mbuf.PoolConfig{Size: 40})}, []string{`"a"`, "40 free buffers", "larger pool"}},
		{"a", ethdev.Config{Pool: l.newPool(mbuf.PoolConfig{DataRoom: 1000})}, []string{`"a"`, "1128 bytes", "DataRoom"}},
		{keys: "a,use_pinned_map=1", want: []string{"dp_path="}},
		{keys: "a,dp_path=/nonexistent/map", want: []string{"/nonexistent/map", "pinned"}},
		{keys: "a,dp_path=/nonexistent/map,filter_proto=udp", want: []string{"your program decides"}},
		{keys: "a,filter_proto=256", want: []string{"filter_proto", "up to 255"}},
		{keys: "a,filter_port=9-0", want: []string{"filter_port", "5000-5099"}},
		{keys: "a,filter_ethertype=0x8100", want: []string{"behind VLAN tags"}},
		{keys: "a,filter_ethertype=arp,filter_port=1", want: []string{"matches nothing"}},
		{keys: "a,filter_proto=icmp,filter_port=1", want: []string{"matches nothing"}},
		{keys: "a" + strings.Repeat(",filter_port=1", 257), want: []string{"keep to 256"}},
	} {
		_, err := l.try(c.keys, c.config)
		testenv.WantError(t, err, c.want...)
	}
	_, err := l.tryTyped(Options{})
	testenv.WantError(t, err, "iface=")
	l.must(l.net.WithLink("a", setMTU(l, 65000)))
	_, err = l.try("a", ethdev.Config{})
	testenv.WantError(t, err, `"a"`, "MTU 65000 is too large")
	if l.attrs("a").Xdp.Attached {
		t.Error("a failed open left its program")
	}
}

func TestNativeRemedy(t *testing.T) {
	for _, c := range []struct {
		driver      string
		mtu, queues int
		want, not   string
	}{
		{"ena", 1500, 8, `ethtool -L "eth1" combined 4`, "MTU"},
		{"ena", 9001, 8, "combined 4, and lower the MTU from 9001", "dmesg"},
		{"ena", 9001, 4, "lower the MTU", "ethtool"},
		{"ixgbe", 1500, 8, "dmesg", "MTU"},
	} {
		got := nativeRemedy(unix.EINVAL, "eth1", c.driver, c.mtu, ethtool.ChannelCounts{MaxCombined: 8, Combined: uint32(c.queues)})
		if !strings.Contains(got, c.want) || strings.Contains(got, c.not) {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestQueueInUse(t *testing.T) {
	for _, by := range []string{"ThisRuntime", "Another"} {
		t.Run(by, func(t *testing.T) {
			t.Parallel() // each waits for the queue to come free
			l := newLab(t, netlab.VethOptions{Queues: 2})
			a, b := l.open("a,start_queue=1", ethdev.Config{}), l.open("b,start_queue=1", ethdev.Config{})
			if by == "Another" {
				l = labIn(t, l.net, hugepage.Never)
			}
			_, err := l.tryTyped(Options{Interface: "b", StartQueue: 1})
			testenv.WantError(t, err, `interface "b"`, "queue 1", "in use", "start_queue")
			if !errors.Is(err, unix.EBUSY) {
				t.Errorf("%v is not EBUSY", err)
			}
			a.send(0, frame(60, 0))
			b.expect(0, frame(60, 0))
		})
	}
}

// withOnly calls f inside the namespace, on a thread that has only those capabilities in effect.
func (l *lab) withOnly(f func(), capabilities ...int) {
	var err error
	onOwnThread(func() {
		err = l.net.Do(func() error {
			header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
			var all [2]unix.CapUserData
			if err := unix.Capget(&header, &all[0]); err != nil {
				return err
			}
			few := all
			few[0].Effective, few[1].Effective = 0, 0
			for _, c := range capabilities {
				few[c/32].Effective |= 1 << (c % 32)
			}
			if err := unix.Capset(&header, &few[0]); err != nil {
				return err
			}
			f()
			return unix.Capset(&header, &all[0])
		})
	})
	l.must(err)
}

func TestCapabilities(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	var err error
	open := func() {
		_, err = Open(l.rt, Options{Interface: "a", Filter: Filter{Ports: []PortRange{{First: 53}}}}, ethdev.Config{Pool: l.pool})
	}
	for _, have := range [][]int{{}, {unix.CAP_NET_RAW}, {unix.CAP_NET_RAW, unix.CAP_BPF}, {unix.CAP_NET_ADMIN, unix.CAP_BPF}} {
		l.withOnly(open, have...)
		testenv.WantError(t, err, `"a"`, "setcap cap_net_raw,cap_net_admin,cap_bpf")
	}
	l.withOnly(open, unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, unix.CAP_BPF, unix.CAP_IPC_LOCK)
	l.must(err)
}

func TestPoolIsLockedOnce(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 2})
	var limit unix.Rlimit
	l.must(unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	defer func() { l.must(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()
	pool := l.newPool(mbuf.PoolConfig{Size: 1024})
	l.must(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: min(uint64(pool.Block().Size())*2-1<<16, limit.Max), Max: limit.Max}))
	open := func(o Options) (err error) {
		l.withOnly(func() { _, err = Open(l.rt, o, ethdev.Config{Pool: pool, Queues: 2}) }, unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, unix.CAP_BPF)
		return err
	}
	l.must(open(Options{Interface: "a"}))
	testenv.WantError(t, open(Options{Interface: "b", PrivateUMEM: true}), `"b"`, "queue 0", "locked-memory limit", "ulimit -l")
	l.must(open(Options{Interface: "b"}))
}

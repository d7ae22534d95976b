package bonding

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Open: openNamed, Members: memberNames, Limits: limits,
		Needs: func(*eal.DeviceArgs, ethdev.Config) ethdev.Needs {
			return ethdev.Needs{RingBuffers: backlogLen + controlCache}
		}})
}

// controlCache is the most buffers that the bond's own cache of a default pool holds.
const controlCache = 512

func memberNames(args *eal.DeviceArgs) []string {
	return append(args.Strings("member"), args.Strings("slave")...)
}

// memberDevices returns the members as [ethdev.Open] takes them.
func memberDevices(rt *eal.Runtime, args *eal.DeviceArgs) (devices []string, err error) {
	names := memberNames(args)
	if len(names) == 0 || len(names) > MaxMembers {
		return nil, errMemberCount
	}
	for _, name := range names {
		device, listed := ethdev.Listed(rt, name)
		_, notPCI := pci.ParseName(name)
		switch _, notNumber := strconv.Atoi(name); {
		case notNumber == nil:
			return nil, fmt.Errorf("member=%s: give the member's name or PCI address, not its number", name)
		case name == "":
			return nil, errMemberCount
		case ethdev.HasMembers(rt, name):
			return nil, errNested
		case !listed && notPCI != nil && openPort(rt, name) == nil:
			return nil, fmt.Errorf("the member %q is not among the devices; check its name, or add it with --vdev", name)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func openPort(rt *eal.Runtime, device string) *ethdev.Port {
	if args, err := eal.ParseDeviceArgs(device); err == nil {
		for _, port := range ethdev.Ports(rt) {
			if port.Name() == args.Name() {
				return port
			}
		}
	}
	return nil
}

func limits(rt *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	devices, err := memberDevices(rt, args)
	for i, device := range devices {
		its, err := ethdev.LimitsOf(rt, device)
		if err != nil {
			return err
		}
		limits.MaxQueues = min(limits.MaxQueues, its.MaxQueues)
		limits.MinDepth, limits.MaxDepth = max(limits.MinDepth, its.MinDepth), min(limits.MaxDepth, its.MaxDepth)
		if i > 0 && its.Node != limits.Node {
			its.Node = -1
		}
		limits.Node = its.Node
	}
	return eal.UsageError(err)
}

func openNamed(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o, primary := readKeys(args, &config.MAC)
	if err := args.Err(); err != nil {
		return nil, err
	}
	devices, err := memberDevices(rt, args)
	if o.Mode == 0 {
		err = errNoMode
	}
	if err != nil {
		return nil, eal.UsageError(fmt.Errorf("%s: %w", o.Name, err))
	}
	for _, device := range devices { // whose keys may ask for more queues
		if needs, err := ethdev.NeedsOf(rt, device, config); err == nil && needs.Queues > max(config.Queues, config.RxQueues, config.TxQueues, 1) {
			config.RxQueues, config.TxQueues = needs.Queues, needs.Queues
		}
	}
	return open(recipe{rt: rt, given: o, devices: devices, primary: primary}, config)
}

func readKeys(args *eal.DeviceArgs, mac *packet.MAC) (o Options, primary string) {
	const hour = int(time.Hour / time.Millisecond)
	choice := func(key string, words ...string) int {
		word := words[0]
		args.Choice(key, &word, words...)
		return slices.Index(words, word)
	}
	milliseconds := func(key string) time.Duration {
		var n int
		args.Int(key, &n, 0, hour)
		return time.Duration(n) * time.Millisecond
	}
	o = Options{
		Name:       args.Name(),
		Policy:     Policy(choice("xmit_policy", "l2", "l23", "l34")),
		Selection:  Selection(choice("agg_mode", "stable", "bandwidth", "count")),
		FastLACP:   choice("lacp_rate", "slow", "fast") == 1,
		UpDelay:    milliseconds("up_delay"),
		DownDelay:  milliseconds("down_delay"),
		PollPeriod: milliseconds("lsc_poll_period_ms"),
	}
	args.Func("mode", o.Mode.parse)
	memberNames(args)
	args.Text("primary", &primary)
	args.Unmarshal("mac", mac)
	args.Int("socket_id", new(int), -1, 255)
	return o, primary
}

// modeNames has each mode's number, and its names here and in Linux.
var modeNames = [][]string{
	{"0", "round-robin", "balance-rr"}, {"1", "active-backup"}, {"2", "balance", "balance-xor"}, {"3", "broadcast"},
	{"4", "lacp", "802.3ad"}, {"5", "tlb", "balance-tlb"}, {"6", "alb", "balance-alb"},
}

var errNoMode = errors.New("choose mode=1 (active-backup), mode=2 (balance) or mode=4 (lacp)")

func (m *Mode) parse(value string) error {
	value = strings.ReplaceAll(strings.ToLower(value), "_", "-")
	switch *m = Mode(slices.IndexFunc(modeNames, func(names []string) bool { return slices.Contains(names, value) })); *m {
	case ActiveBackup, Balance, LACP:
		return nil
	case -1:
		return errNoMode
	default:
		return fmt.Errorf("%s is not supported; %w", modeNames[*m][1], errNoMode)
	}
}

package eal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/hugepage"
)

// ParseArgs reads DPDK's EAL options from a command line without its program
// name, and returns the arguments that belong to the program.
//
// If there is a "--", everything before it must be an EAL option, or --help, and
// everything after it is the program's. Otherwise EAL options may stand anywhere.
//
// Unless -a names a device, those in Kubernetes' PCIDEVICE_* variables follow the virtual ones.
//
// The Config logs to standard error; set its Logger to change that. Errors match
// [ErrUsage].
func ParseArgs(args []string) (config Config, rest []string, err error) {
	var o options
	flags := o.flags()
	own, rest, err := separate(flags, args)
	if err == nil {
		err = flags.Parse(own)
	}
	if err == nil {
		err = o.finish()
	}
	if err == nil {
		err = o.devicesFromEnvironment(host.Linux{}, flags.Changed("allow"))
	}
	if err != nil {
		return Config{}, nil, UsageError(fmt.Errorf("eal: %w", err))
	}
	console := zerolog.ConsoleWriter{Out: terminal{os.Stderr}, NoColor: true, TimeFormat: time.TimeOnly}
	logger := zerolog.New(console).Level(zerolog.InfoLevel).With().Timestamp().Logger()
	o.Logger = &logger
	return o.Config, rest, nil
}

// Usage describes the options that ParseArgs reads, a line each.
func Usage() string { return new(options).flags().FlagUsages() }

// separate tells the EAL's arguments from the program's.
func separate(flags *pflag.FlagSet, args []string) (own, rest []string, err error) {
	end := slices.Index(args, "--")
	strict := end >= 0
	if strict {
		args, rest = args[:end], args[end+1:]
	}
	for i := 0; i < len(args); i++ {
		flag, hasValue := lookup(flags, args[i], strict)
		switch {
		case flag != nil:
			own = append(own, args[i])
			if flag.NoOptDefVal == "" && !hasValue && i+1 < len(args) {
				if i++; strings.HasPrefix(args[i], "--") {
					return nil, nil, fmt.Errorf("%s needs a value before %s", args[i-1], word(args, i))
				}
				own = append(own, args[i])
			}
			if i+1 < len(args) && slices.Contains(deviceOptions, flag.Name) && splitBySpace(args[i], args[i+1]) {
				return nil, nil, fmt.Errorf("%s seems to belong to the device before it; remove the space between them", word(args, i+1))
			}
		case strict && (args[i] == "--help" || args[i] == "-h"):
			rest = slices.Concat(args[i:i+1], rest)
		case strict:
			return nil, nil, fmt.Errorf("%s is not an EAL option; the program's own options go after --", word(args, i))
		default:
			rest = append(rest, args[i])
		}
	}
	return own, rest, nil
}

var deviceOptions = []string{"vdev", "allow", "sim"}

// splitBySpace reports whether two words look like the halves of one device's arguments.
func splitBySpace(device, next string) bool {
	last := device[strings.LastIndex(device, ",")+1:]
	_, value, hasValue := strings.Cut(last, "=")
	unfinished := last == "" || last != device && hasValue && value == ""
	return unfinished && !strings.HasPrefix(next, "-") || strings.IndexAny(next, ",=") == 0
}

// hintMisplaced adds a hint to an error that matches [ErrUsage], if the program's
// own arguments hold an EAL option. [Main] does so by itself.
func hintMisplaced(err error, rest []string) error {
	if !errors.Is(err, ErrUsage) {
		return err
	}
	flags := new(options).flags()
	for _, arg := range rest {
		flag, _ := lookup(flags, arg, false)
		switch {
		case flag == nil:
		case strings.HasPrefix(arg, "--"):
			return fmt.Errorf("%w; --%s is an EAL option: put it before --", err, flag.Name)
		case !flag.Hidden:
			return fmt.Errorf("%w; if -%s is meant as an EAL option, put it before --", err, flag.Shorthand)
		}
	}
	return err
}

func lookup(flags *pflag.FlagSet, arg string, strict bool) (flag *pflag.Flag, hasValue bool) {
	if long, ok := strings.CutPrefix(arg, "--"); ok {
		name, _, hasValue := strings.Cut(long, "=")
		return flags.Lookup(name), hasValue
	}
	// "-l0-3" is ours, but without a "--", "-config" is a program's option in Go's style.
	if len(arg) < 2 || arg[0] != '-' || len(arg) > 2 && !strict && !strings.ContainsAny(arg[2:3], "0123456789=(") {
		return nil, false
	}
	return flags.ShorthandLookup(arg[1:2]), len(arg) > 2
}

// options is a Config being read from a command line.
type options struct {
	Config
	lcores              []lcore
	mainLcore           int
	noHuge, requireHuge bool
}

func (o *options) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("eal", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SortFlags = false
	// The devices are checked in finish, as pflag's error would repeat any secret in them.
	addDevice := func(text string) error {
		o.Devices = append(o.Devices, text)
		return nil
	}
	f.FuncP("lcores", "l", "run a worker on each CPU of a `LIST` such as 1-3,5, or of a map such as 0@2,1@3", o.lcoresFrom(parseLcores))
	f.FuncP("coremask", "c", "run a worker on each CPU of a hexadecimal `MASK`", o.lcoresFrom(parseCoremask))
	f.Func("spare-cpus", "run a worker on each allowed CPU but the first `N` (default 1 in a Kubernetes pod, else 0)", func(text string) error {
		n, err := parseInt(text, false)
		if o.SpareCPUs = cmp.Or(n, -1); err != nil || n < 0 {
			return errors.New("give a number of CPUs")
		}
		return nil
	})
	o.mainLcore = -1
	f.Func("main-lcore", "make lcore `ID` worker 0", func(text string) error {
		id, err := parseInt(text, true)
		if o.mainLcore = id; err != nil || id < 0 {
			return errors.New("give the number of an lcore")
		}
		return nil
	})
	f.Func("vdev", "use a virtual device, given as `NAME[,KEY=VALUE...]`", addDevice)
	f.FuncP("allow", "a", "use a PCI device, given as `ADDRESS[,KEY=VALUE...]`", addDevice)
	f.StringArrayVarP(&o.Block, "block", "b", nil, "never open the PCI device at `ADDRESS`")
	f.BoolVar(&o.NoPCI, "no-pci", false, "never open a PCI device")
	f.StringVar(&o.VFToken, "vfio-vf-token", "", "the `UUID` that an SR-IOV physical function on vfio-pci shares with its virtual functions")
	f.StringArrayVar(&o.Sim, "sim", nil, "use a simulated device, given as `MODEL[,KEY=VALUE...]`")
	f.FuncP("memory-size", "m", "map at most `MIB` of packet memory", func(text string) (err error) {
		o.Memory.Limit, err = parseMiB(text)
		return err
	})
	f.Func("socket-mem", "map at most this much on each NUMA node: `MIB,MIB...`", sizesInto(&o.Memory.NodeLimits))
	f.Func("socket-limit", "as --socket-mem, but 0 in `MIB,MIB...` means no limit", sizesInto(&o.Memory.NodeCaps))
	f.BoolVar(&o.requireHuge, "require-huge", false, "fail rather than use ordinary pages")
	f.Func("huge-page-size", "require hugepages of this `SIZE`, as in 2M or 1G", func(text string) error {
		size, err := parseMiB(text)
		if o.Memory.PageSize = int(size); err != nil || size == 0 || size > 1<<30 {
			return errors.New("give a size of up to 1G, such as 2M")
		}
		return nil
	})
	f.StringVar(&o.Memory.Dir, "huge-dir", "", "require hugepages, from the hugetlbfs mount at `DIR`")
	f.BoolVar(&o.noHuge, "no-huge", false, "leave reserved hugepages alone")
	f.Func("iova-mode", "give devices addresses of this `KIND`: va (behind an IOMMU) or pa (physical)", o.setIOVAMode)
	f.Func("file-prefix", "`NAME` that tells this program's sockets from others'", func(text string) error {
		o.FilePrefix = text
		return checkFilePrefix(text)
	})
	f.BoolVar(&o.NoTelemetry, "no-telemetry", false, "serve no telemetry")
	f.Func("log-level", "log from `[PATTERN:]LEVEL` up, as in debug or pmd.net.*:debug", func(text string) error {
		level, err := parseLogLevel(text)
		o.LogLevels = append(o.LogLevels, level)
		return err
	})
	o.addCompatibilityFlags(f)
	return f
}

// addCompatibilityFlags accepts, unlisted, the DPDK options that are other
// names for ours or that ask for something that is always so or never matters.
func (o *options) addCompatibilityFlags(f *pflag.FlagSet) {
	hidden := pflag.NewFlagSet("", pflag.ContinueOnError)
	hidden.Var(f.Lookup("socket-mem").Value, "numa-mem", "")
	hidden.Var(f.Lookup("socket-limit").Value, "numa-limit", "")
	hidden.Func("proc-type", "", func(text string) error {
		if !strings.EqualFold(text, "primary") && !strings.EqualFold(text, "auto") {
			return errors.New("there are no secondary processes; join programs with net_memif")
		}
		return nil
	})
	for _, name := range []string{"in-memory", "no-shconf", "no-hpet", "legacy-mem", "single-file-segments",
		"match-allocations", "telemetry", "auto-probing", "vmware-tsc-map", "create-uio-dev"} {
		hidden.Bool(name, false, "")
	}
	hidden.BoolP("no-auto-probing", "A", false, "")
	hidden.Var(f.Lookup("main-lcore").Value, "master-lcore", "")
	for name, short := range map[string]string{"memory-channels": "n", "memory-ranks": "r", "driver-path": "d",
		"base-virtaddr": "", "force-max-simd-bitwidth": "", "mbuf-pool-ops-name": "", "vfio-intr": ""} {
		hidden.StringP(name, short, "", "")
	}
	for _, name := range []string{"huge-unlink", "huge-worker-stack", "log-color", "log-timestamp", "syslog"} {
		hidden.String(name, "", "")
		hidden.Lookup(name).NoOptDefVal = "default"
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	f.AddFlagSet(hidden)
}

func (o *options) lcoresFrom(parse func(string) ([]lcore, error)) func(string) error {
	return func(text string) (err error) {
		if o.lcores != nil {
			return errors.New("the CPUs are already chosen; give only one of -l, -c and --lcores")
		}
		o.lcores, err = parse(text)
		return err
	}
}

func (o *options) setIOVAMode(text string) error {
	switch strings.ToLower(text) {
	case "va":
		o.Memory.IOVA = hugepage.IOVAVirtual
	case "pa":
		o.Memory.IOVA = hugepage.IOVAPhysical
	default:
		return errors.New("use va or pa")
	}
	return nil
}

func (o *options) finish() (err error) {
	for _, device := range o.Devices {
		if _, err := ParseDeviceArgs(device); err != nil {
			return err
		}
	}
	if o.VFToken, err = parseVFToken(o.VFToken); err != nil {
		return err
	}
	switch require := o.requireHuge || o.Memory.PageSize != 0; {
	case require && o.noHuge:
		return errors.New("--no-huge contradicts --require-huge and --huge-page-size: drop one")
	case require:
		o.Memory.Policy = hugepage.Require
	case o.noHuge:
		o.Memory.Policy = hugepage.Never
	}
	if o.lcores == nil && o.mainLcore >= 0 {
		allowed, err := allowedCPUs()
		if err != nil {
			return err
		}
		o.lcores = ownCPUs(allowed)
	}
	o.CPUs, err = placeLcores(o.lcores, o.mainLcore)
	return err
}

func checkFilePrefix(prefix string) error {
	if strings.ContainsAny(prefix, "/\x00") || prefix == "." || prefix == ".." {
		return fmt.Errorf("file prefix %q must be a plain file name", prefix)
	}
	return nil
}

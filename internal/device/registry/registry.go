// Package registry finds the driver of a device, by the start of its name or by
// its PCI id. Each device class keeps one Registry.
package registry

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
)

// classes are the values of the class key: DPDK's, and rdma.
var classes = []string{"compress", "crypto", "eth", "rdma", "regex", "vdpa"}

// defaultClass is what OpenAll takes a PCI device without a class key to be.
const defaultClass = "eth"

// Registry holds the drivers of one class. It is safe for concurrent use.
type Registry[D any] struct {
	// Class is the word for this class in a device's class key, such as "eth".
	Class string
	// Prefixes start the names of this class's virtual devices. The first is the
	// usual one, such as "net_", and the rest are other spellings of it.
	Prefixes []string

	mu     sync.Mutex
	byName map[string]D
	byID   map[pci.ID]D
}

// Register adds a driver. It panics if the name is empty, or it or an id is taken.
func (r *Registry[D]) Register(name string, ids []pci.ID, driver D) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, taken := r.byName[name]
	if taken || name == "" || slices.ContainsFunc(ids, func(id pci.ID) bool { _, taken := r.byID[id]; return taken }) {
		panic(fmt.Sprintf("%s driver %q has no name, or its name or a PCI id is registered twice", r.Class, name))
	}
	if r.byName == nil {
		r.byName, r.byID = map[string]D{}, map[pci.ID]D{}
	}
	r.byName[name] = driver
	pciClasses.Lock()
	defer pciClasses.Unlock()
	for _, id := range ids {
		r.byID[id] = driver
		pciClasses.of[id] = append(pciClasses.of[id], r.Class)
	}
}

// pciClasses gathers the PCI ids of every Registry.
var pciClasses = struct {
	sync.Mutex
	of map[pci.ID][]string
}{of: map[pci.ID][]string{}}

// ClassesOf returns the classes that have a linked driver for a PCI id.
func ClassesOf(id pci.ID) []string {
	pciClasses.Lock()
	defer pciClasses.Unlock()
	return slices.Clone(pciClasses.of[id])
}

// Names returns the names of the drivers, sorted.
func (r *Registry[D]) Names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.byName))
}

// Find returns the driver of a device and the arguments to give it, in which a
// PCI address is spelled in full and the class key is already read.
func (r *Registry[D]) Find(rt *eal.Runtime, device string) (driver D, args *eal.DeviceArgs, err error) {
	args, listed, err := parse(rt, device)
	if err != nil {
		return driver, nil, err
	}
	if listed != nil && !slices.Contains(listed, r.Class) {
		return driver, nil, eal.UsageError(fmt.Errorf("%s: its class key leaves out %s; write class=%s:%[2]s", args.Name(), r.Class, strings.Join(listed, ":")))
	}
	var found bool
	what := "no such driver"
	if isPCI(args.Name()) {
		info, err := rt.LookupPCI(args.Name())
		if err != nil {
			return driver, nil, err
		}
		r.mu.Lock()
		driver, found = r.byID[info.ID]
		r.mu.Unlock()
		what = fmt.Sprintf("no driver for PCI id %v", info.ID)
	} else {
		driver, found = r.named(args.Name())
	}
	if !found {
		return driver, nil, eal.UsageError(fmt.Errorf("%s: %s among those linked, %v: check the name, or import the driver's package (pmd/all has them all)", shown(args.Name()), what, r.Names()))
	}
	return driver, args, nil
}

// longerWord matches what makes a driver's name into another word, as in
// net_nullify. One letter tells devices apart, as in DPDK's net_ringa.
var longerWord = regexp.MustCompile(`^[a-z]{2}`)

// shown returns the name of a device that has no driver, unless it is more like a key than a name.
func shown(name string) string {
	const shortestKey = 16
	if len(name) >= shortestKey && !driverLike.MatchString(name) {
		return "a device's name (not shown in case it is secret)"
	}
	return name
}

var driverLike = regexp.MustCompile(`^[a-z]+_[a-z0-9_]+$|^[0-9a-f:]+\.[0-7](_representor_\w+)?$|^auxiliary:\w+\.sf\.\d+$`)

// named finds the driver with the longest name that starts the device's.
func (r *Registry[D]) named(device string) (best D, found bool) {
	device = strings.ToLower(device)
	for _, prefix := range r.Prefixes {
		if rest, ok := strings.CutPrefix(device, prefix); ok {
			device = r.Prefixes[0] + rest
			break
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	longest := 0
	for name, driver := range r.byName {
		if suffix, ok := strings.CutPrefix(device, name); ok && !longerWord.MatchString(suffix) && len(name) > longest {
			best, longest = driver, len(name)
		}
	}
	return best, longest > 0
}

// Devices returns the runtime's devices that are not meant for other classes.
// A mistyped one is included, so that opening it reports the mistake.
func (r *Registry[D]) Devices(rt *eal.Runtime) []string {
	return slices.DeleteFunc(slices.Clone(rt.Config().Devices), func(device string) bool {
		args, listed, err := parse(rt, device)
		if err != nil {
			return false
		}
		if listed != nil {
			return !slices.Contains(listed, r.Class)
		}
		_, known := r.named(args.Name())
		return !known && impliedClass(args.Name()) != r.Class
	})
}

// impliedClass reads the class from a name such as crypto_scheduler0.
func impliedClass(name string) string {
	if word, _, _ := strings.Cut(strings.ToLower(name), "_"); slices.Contains(classes, word) {
		return word
	}
	return defaultClass
}

// OpenAll opens devices in order. If one fails, it leaves none open.
func OpenAll[T io.Closer, D any](devices []D, open func(device D) (T, error)) ([]T, error) {
	var all []T
	for _, device := range devices {
		one, err := open(device)
		if err != nil {
			for _, opened := range slices.Backward(all) {
				err = errors.Join(err, opened.Close())
			}
			return nil, err
		}
		all = append(all, one)
	}
	return all, nil
}

// isPCI is true of a mistyped address too, as no driver's name has a colon.
func isPCI(name string) bool {
	before, _, found := strings.Cut(name, ":")
	return found && !strings.Contains(before, "_")
}

// parse also returns the classes that the class key lists, if it is present.
func parse(rt *eal.Runtime, device string) (args *eal.DeviceArgs, listed []string, err error) {
	if args, err = rt.DeviceArgs(device); err != nil {
		return nil, nil, err
	}
	// Asking makes a key known, and most virtual devices should not list this one.
	if !isPCI(args.Name()) && !strings.Contains(strings.ToLower(device), "class") {
		return args, nil, nil
	}
	for _, value := range args.Strings("class") {
		for class := range strings.SplitSeq(strings.ToLower(value), ":") {
			if class = strings.TrimSpace(class); class == "net" { // DPDK's older name
				class = "eth"
			}
			if !slices.Contains(classes, class) {
				return nil, nil, eal.UsageError(fmt.Errorf("%s: class: give one or more of %s, joined by colons", args.Name(), strings.Join(classes, ", ")))
			}
			listed = append(listed, class)
		}
	}
	return args, listed, nil
}

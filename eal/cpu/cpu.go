// Package cpu describes the machine's processors: identity, features, topology and the quirks that
// drivers work around.
//
// The description is a plain [Info] value. Code that depends on the processor takes one as an
// argument, so a test overrides anything by changing a field of its own copy.
package cpu

import (
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/klauspost/cpuid/v2"
	syscpu "golang.org/x/sys/cpu"
)

// Info describes a machine's processors. What an architecture does not report is left zero.
type Info struct {
	Arch     string `json:"arch"`   // as GOARCH
	Vendor   string `json:"vendor"` // such as "GenuineIntel" or "AuthenticAMD"
	Name     string `json:"name"`   // the marketing name
	Family   int    `json:"family"` // with the extended bits, as in /proc/cpuinfo
	Model    int    `json:"model"`  // likewise
	Stepping int    `json:"stepping"`

	// Features lists instruction-set extensions in lower case, sorted, such as "avx2" or "lasx".
	Features []string `json:"features"`
	// CacheLine is the size of a data cache line in bytes. When the machine does not say, it is
	// the size that Go pads to on this architecture.
	CacheLine int `json:"cache_line"`
	// CPUs lists the online logical CPUs by ascending ID, whether or not this process may use them.
	// It is empty without sysfs.
	CPUs []CPU `json:"cpus"`
	// CounterHz is the rate of the cycle counter. It is 0 until Calibrated measures it.
	CounterHz uint64 `json:"counter_hz"`

	// HaswellBroadwell is set on Intel Haswell and Broadwell in 64-bit mode. PCIe relaxed ordering
	// is slow there, so mlx5 memory keys do not ask for it.
	HaswellBroadwell bool `json:"haswell_broadwell"`
}

// Detect describes this machine. It reads a few sysfs files per CPU and measures nothing. Each call
// returns a new value that the caller may change.
func Detect() Info {
	sysfs := os.DirFS(sysfsCPUs)
	info := Info{
		Arch:      runtime.GOARCH,
		Vendor:    cpuid.CPU.VendorString,
		Name:      strings.TrimSpace(cpuid.CPU.BrandName),
		Family:    cpuid.CPU.Family,
		Model:     cpuid.CPU.Model,
		Stepping:  cpuid.CPU.Stepping,
		Features:  features(),
		CacheLine: cacheLine(sysfs, cpuid.CPU.CacheLine),
		CPUs:      topology(sysfs),
	}
	info.HaswellBroadwell = isHaswellBroadwell(info)
	return info
}

// Has reports whether Features holds a feature, in any letter case.
func (info Info) Has(feature string) bool {
	return slices.Contains(info.Features, strings.ToLower(feature))
}

// isHaswellBroadwell matches the models of DPDK's drivers/common/mlx5/mlx5_common.c. DPDK also
// wants CPUID's brand index to be 0, which cpuid does not expose; these models do not use it.
func isHaswellBroadwell(info Info) bool {
	if info.Arch != "amd64" || info.Vendor != "GenuineIntel" || info.Family != 6 {
		return false
	}
	haswell, broadwell := []int{0x3c, 0x3f, 0x45, 0x46}, []int{0x3d, 0x47, 0x4f, 0x56}
	return slices.Contains(haswell, info.Model) || slices.Contains(broadwell, info.Model)
}

func features() []string {
	var names []string
	switch runtime.GOARCH {
	case "arm":
		names = setFlags(reflect.ValueOf(syscpu.ARM))
	case "loong64":
		names = setFlags(reflect.ValueOf(syscpu.Loong64))
	case "mips64", "mips64le":
		names = setFlags(reflect.ValueOf(syscpu.MIPS64X))
	case "ppc64", "ppc64le":
		names = setFlags(reflect.ValueOf(syscpu.PPC64))
	case "riscv64":
		names = setFlags(reflect.ValueOf(syscpu.RISCV64))
	case "s390x":
		names = setFlags(reflect.ValueOf(syscpu.S390X))
	default:
		names = cpuid.CPU.FeatureSet()
	}
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
	slices.Sort(names)
	return names
}

// setFlags names the true fields of one of x/sys/cpu's structs, without their Has or Is.
func setFlags(flags reflect.Value) []string {
	names := []string{}
	for field, value := range flags.Fields() {
		if value.Kind() == reflect.Bool && value.Bool() {
			name := strings.TrimPrefix(strings.TrimPrefix(field.Name, "Has"), "Is")
			names = append(names, name)
		}
	}
	return names
}

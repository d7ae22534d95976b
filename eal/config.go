package eal

import (
	"log/slog"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/hugepage"
)

// Config describes a Runtime. The zero value works on any machine: workers that
// fit the CPUs which the process was given, hugepages if there are any, and no log.
type Config struct {
	// CPUs has the CPU of each worker, in worker order. Repeats are dropped. If it
	// is empty, each allowed CPU gets a worker. Where a quota or other pods leave the
	// process only part of those CPUs' time, it gets fewer workers, and Unpinned.
	CPUs []int
	// SpareCPUs, in place of CPUs, keeps workers off the first so many allowed CPUs. Zero
	// means one in a Kubernetes pod that has several, and else none. Negative means none.
	SpareCPUs int
	// Unpinned binds no worker to its CPU, which then need not exist. It is for CPUs that
	// others use too, and for tests that want more workers than the machine has CPUs.
	Unpinned bool
	// Memory describes the allocator. Its Logger is ignored in favour of the one below.
	Memory hugepage.Config

	// Devices names the devices to use, each as [ParseDeviceArgs] reads it.
	// Init opens none of them, and no other device is ever looked for.
	Devices []string
	// Block lists PCI addresses that must not be opened, even by name.
	Block []string
	// NoPCI forbids opening any PCI device but those of Sim.
	NoPCI bool
	// VFToken is the UUID that an SR-IOV physical function on vfio-pci shares with
	// its virtual functions. Devices that have no use for it open without it.
	VFToken string
	// Host is the kernel in which drivers find devices. Nil means Linux.
	Host host.Host
	// Sim lists device models, each as MODEL[,KEY=VALUE...]. Init attaches them
	// to a mock Host, which has no other device, and adds them to Devices with
	// the keys that the model does not know. It needs package sim/all imported.
	Sim []string

	// Clock, if set, replaces the time that [Runtime.Now] and [Worker.Now] tell. It is
	// for tests, and any goroutine may call it.
	Clock func() time.Duration

	// FilePrefix tells this program's sockets from those of others.
	FilePrefix string
	// NoTelemetry keeps packages telemetry and telemetry/capture from making sockets.
	NoTelemetry bool

	// Logger receives every message. Nil discards them.
	Logger *zerolog.Logger
	// Slog, if set, receives the messages in place of Logger, at its own level.
	Slog *slog.Logger
	// LogLevels overrides the Logger's level by component; the last match wins.
	LogLevels []LogLevel
}

// LogLevel sets the level of some components. The components are "eal",
// "hugepage", "ethdev", "telemetry", "metrics", "capture", and one for each
// driver, such as "pmd.net.memif".
type LogLevel struct {
	// Pattern is as for path.Match, so "pmd.*" covers all drivers, or else a
	// regular expression between slashes.
	Pattern string
	Level   zerolog.Level
}

package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

func selftestCommand() *cobra.Command {
	var asJSON bool
	config := selftest.Config{Timeout: selftest.DefaultTimeout, Doctor: examineForSelftest, Busy: interfaceBusy}
	cmd := withEAL(&cobra.Command{
		Use:     "selftest",
		Short:   "Test a device, and print a report to send to gopmd's authors",
		Example: "  gopmd selftest -a 03:00.0 > report.txt\n  gopmd selftest -a 03:00.0 -a 03:00.1 --loopback\n  gopmd selftest --sim mlx5,profile=bf3,loopback=1 --loopback",
	}, func(cmd *cobra.Command, options eal.Config) error {
		switch {
		case config.Timeout == 0:
			return eal.UsageError(errors.New("--timeout is 0: give each step some time, as in 90s"))
		case len(config.Sample) > selftest.MaxSample:
			return eal.UsageError(fmt.Errorf("--regex-text has %d bytes: give %d at most", len(config.Sample), selftest.MaxSample))
		case config.Sample != "" && config.Rules.Compiled == nil:
			return eal.UsageError(errors.New("--regex-text needs the rules that match it: add --regex-rules FILE"))
		}
		info, _ := debug.ReadBuildInfo()
		config.EAL, config.Progress, config.Version = options, cmd.ErrOrStderr(), versionOf(cmp.Or(info, new(debug.BuildInfo))).String()
		report, err := selftest.Run(cmd.Context(), config)
		if err != nil {
			return err
		}
		if asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetEscapeHTML(false) // its owner should be able to read it before sending it
			encoder.SetIndent("", "  ")
			err = encoder.Encode(report)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), report.String())
		}
		return errors.Join(err, report.Err())
	})
	f := cmd.Flags()
	f.BoolVar(&config.Loopback, "loopback", false, "send frames: the port has a loopback plug, or two named ports are cabled together")
	f.Func("regex-rules", "test regex with the rules in this `FILE`, compiled for the device", func(path string) (err error) {
		config.Rules, err = readRuleSet(path)
		return err
	})
	f.StringVar(&config.Sample, "regex-text", "", "scan this `TEXT`, which those rules must match")
	timeFlag(f, &config.Timeout, "timeout", "give up on a step after this `TIME`")
	f.BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// readRuleSet offers a file in both forms, of which a device takes the one it can.
func readRuleSet(path string) (set regexdev.RuleSet, err error) {
	file, err := os.Open(path)
	if err != nil {
		return set, err
	}
	defer file.Close()
	if set.Compiled, err = io.ReadAll(io.LimitReader(file, prm.RegexMaxDatabase+1)); err != nil {
		return set, err
	}
	if n := len(set.Compiled); n == 0 || n > prm.RegexMaxDatabase {
		return set, fmt.Errorf("give a file of 1 to %d bytes", prm.RegexMaxDatabase)
	}
	set.Rules, _ = regexdev.ReadRules(bytes.NewReader(set.Compiled)) // a compiled file holds no patterns
	return set, nil
}

// examineForSelftest is the doctor's examination, without the machine's other devices.
func examineForSelftest(h host.Host, device *pci.Device) (findings []string, err error) {
	d := doctor{host: h, usable: func(node string) error { return unix.Access(node, unix.R_OK|unix.W_OK) }}
	if d.stocks, err = hugepage.Survey(); err != nil {
		return nil, err
	}
	if device != nil {
		err = d.examine([]string{device.Address.String()})
	} else {
		d.checkHugepages()
		d.checkLockedMemory()
		d.checkCPUs()
	}
	for _, f := range d.findings {
		findings = append(findings, fmt.Sprintf("%s, %s: %s", f.Status, f.Check, f.Detail))
		if f.Fix != "" {
			findings = append(findings, "  fix: "+f.Fix)
		}
	}
	if slices.ContainsFunc(d.findings, func(f finding) bool { return f.Status == statusFail }) {
		return findings, errors.New("the device is not ready")
	}
	return findings, err
}

// interfaceBusy says why opening a port on an interface would disturb the host.
func interfaceBusy(name string) string {
	all, err := net.Interfaces()
	if err != nil {
		return fmt.Sprintf("the state of its interface cannot be read (%v)", err)
	}
	switch i := slices.IndexFunc(all, func(iface net.Interface) bool { return iface.Name == name }); {
	case i < 0:
		return "" // the driver makes it, or says that it is missing
	case all[i].Flags&net.FlagUp == 0:
		return fmt.Sprintf("its interface is down, and the test does not change that: run ip link set %q up", name)
	case interfaceInUse(name) != "":
		return fmt.Sprintf("a route of the host goes through %q, whose frames an open port would take: remove its addresses first", name)
	}
	return ""
}

package cli

import (
	"flag"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/all"
	_ "github.com/gopmd/gopmd/sim/all"
)

var recordMode = flag.String("record", "", "what .ci/api does about the command line's record: check or add")

const (
	recordFile = "../../../tests/api/commands.txt"
	ealOwner   = "EAL" // stands for every command that takes EAL options
)

// spellings lists the ways to write each option, with "=" if it takes a value,
// and with each value if those are words.
func spellings(owner string, options *pflag.FlagSet) (lines []string) {
	options.VisitAll(func(f *pflag.Flag) {
		value := ""
		if f.NoOptDefVal == "" {
			value = "="
		}
		lines = append(lines, owner+" --"+f.Name+value)
		if f.Shorthand != "" {
			lines = append(lines, owner+" -"+f.Shorthand+value)
		}
		for _, word := range choices(f) {
			lines = append(lines, owner+" --"+f.Name+"="+word)
		}
	})
	return lines
}

func commandLines(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := slices.Concat([]string{path}, spellings(path, cmd.LocalFlags()), spellings(path, cmd.InheritedFlags()))
	if cmd.DisableFlagParsing {
		lines = append(lines, path+" "+ealOwner)
	}
	for _, word := range cmd.ValidArgs {
		lines = append(lines, path+" "+word)
	}
	for _, child := range cmd.Commands() {
		lines = append(lines, commandLines(child)...)
	}
	return lines
}

// isUnlistedEALOption reports whether a line names an option that the EAL takes
// but does not list. Those enter the record by hand.
func isUnlistedEALOption(line string) bool {
	option, ours := strings.CutPrefix(line, ealOwner+" ")
	name, word, hasValue := strings.Cut(option, "=")
	if !ours || word != "" {
		return false
	}
	_, rest, err := eal.ParseArgs([]string{name})
	if hasValue {
		return err != nil && strings.Contains(err.Error(), "needs an argument")
	}
	return err == nil && len(rest) == 0
}

func TestCommandLineKeepsItsRecord(t *testing.T) {
	text, err := os.ReadFile(recordFile)
	testenv.Must(t, err)
	recorded := strings.Split(strings.TrimSpace(string(text)), "\n")
	changelog, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(), "CHANGELOG.md"))
	testenv.Must(t, err)
	_, unreleased, _ := strings.Cut(string(changelog), "\n## Unreleased")
	unreleased, _, _ = strings.Cut(unreleased, "\n## ")
	present := append(commandLines(rootCommand()), spellings(ealOwner, listedEALOptions())...)
	for _, line := range recorded {
		name := strings.TrimSuffix(line[strings.LastIndex(line, " ")+1:], "=")
		if isUnlistedEALOption(line) {
			present = append(present, line)
		} else if !slices.Contains(present, line) && !strings.Contains(unreleased, name+"`") {
			t.Errorf("%q is gone, and scripts may use it: restore it, or give its upgrade step in CHANGELOG.md", line)
		}
	}
	slices.Sort(present)
	present = slices.Compact(present)
	switch {
	case *recordMode == "check":
		for _, line := range present {
			if !slices.Contains(recorded, line) {
				t.Errorf("%q is not recorded: run .ci/api -update, and commit the result", line)
			}
		}
	case *recordMode != "" && !t.Failed():
		testenv.Must(t, os.WriteFile(recordFile, []byte(strings.Join(present, "\n")+"\n"), 0o666))
	}
}

func TestEveryListedEALOptionCompletes(t *testing.T) {
	found, _ := completeWithEAL(fwdCommand(), nil, "--")
	if want := strings.Count(eal.Usage(), "\n") + len([]string{"--help"}); len(found) != want {
		t.Errorf("got %d options, want %d: %q", len(found), want, found)
	}
}

func TestVersionComesFromTheBuild(t *testing.T) {
	revision := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123"}
	for want, info := range map[string]*debug.BuildInfo{
		"gopmd (devel) go":                         {},
		"gopmd v1.2.3 go":                          {Main: debug.Module{Version: "v1.2.3"}},
		"gopmd v1.2.4 go":                          {Main: debug.Module{Version: "v9.0.0"}, Deps: []*debug.Module{{Path: module, Version: "v1.2.4"}}, Settings: []debug.BuildSetting{revision}},
		"gopmd (devel) (revision 0123456789ab) go": {Settings: []debug.BuildSetting{revision}},
		"(revision 0123456789ab, modified) go":     {Settings: []debug.BuildSetting{revision, {Key: "vcs.modified", Value: "true"}}},
	} {
		if got := versionOf(info).String(); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

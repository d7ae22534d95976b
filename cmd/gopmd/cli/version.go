package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

const module = "github.com/gopmd/gopmd"

// release is set by the linker in release archives, whose bytes must not depend
// on whether their source came with its history.
var release string

// buildVersion is what "gopmd version" reports.
type buildVersion struct {
	Version  string `json:"version"`
	Revision string `json:"revision,omitempty"`
	Modified bool   `json:"modified,omitempty"` // the checkout had uncommitted changes
	Go       string `json:"go"`
	Arch     string `json:"arch"`
}

func versionCommand() *cobra.Command {
	var asJSON bool
	return plainCommand(&cobra.Command{
		Use:     "version",
		Short:   "Print the version of gopmd, and the Go and architecture it was built for",
		Example: "  gopmd version\n  gopmd version --json",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return writeVersion(cmd.OutOrStdout(), asJSON) },
	}, &asJSON)
}

func writeVersion(w io.Writer, asJSON bool) error {
	info, _ := debug.ReadBuildInfo()
	v := versionOf(cmp.Or(info, new(debug.BuildInfo)))
	if asJSON {
		return writeJSON(w, v)
	}
	_, err := fmt.Fprintln(w, v)
	return err
}

func versionOf(info *debug.BuildInfo) buildVersion {
	v := buildVersion{Version: cmp.Or(release, info.Main.Version, "(devel)"), Go: runtime.Version(), Arch: runtime.GOARCH}
	// In another module's program, the main version and the revision are that module's.
	for _, dep := range info.Deps {
		if dep.Path == module {
			v.Version = dep.Version
			return v
		}
	}
	for _, s := range info.Settings {
		switch s.Key {
		case "vcs.revision":
			v.Revision = s.Value
		case "vcs.modified":
			v.Modified = s.Value == "true"
		}
	}
	return v
}

func (v buildVersion) String() string {
	source := ""
	if v.Modified {
		source = fmt.Sprintf(" (revision %.12s, modified)", v.Revision)
	} else if v.Revision != "" {
		source = fmt.Sprintf(" (revision %.12s)", v.Revision)
	}
	return fmt.Sprintf("gopmd %s%s %s linux/%s", v.Version, source, v.Go, v.Arch)
}

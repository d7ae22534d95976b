package install

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

var foreign = flag.Bool("foreign", false, "test every release archive, under qemu-user, and not only this machine's")

// emulators has the architectures of a release, with qemu's names for them.
var emulators = map[string]string{"amd64": "x86_64", "arm64": "aarch64", "loong64": "loongarch64"}

func TestReleaseArchives(t *testing.T) {
	testenv.Slow(t, "it compiles whole programs")
	dist := shell{dir: t.TempDir()}
	command := []string{".ci/release", version, dist.dir}
	if !*foreign {
		command = append(command, runtime.GOARCH)
	}
	sums := checkout().run(t, append([]string{"bash"}, command...)...)
	checked := dist.run(t, "sha256sum", "--check", "--strict", "SHA256SUMS")
	for goarch := range emulators {
		if *foreign || goarch == runtime.GOARCH {
			name := "gopmd-" + version + "-linux-" + goarch
			if !strings.Contains(checked, name+".tar.gz: OK") {
				t.Errorf("SHA256SUMS lacks %s:\n%s", name, checked)
			}
			t.Run(goarch, func(t *testing.T) { checkArchive(t, dist, name, goarch) })
		}
	}
	t.Run("reproducible", func(t *testing.T) {
		// A copy has another path, other times and modes, and no history.
		elsewhere := shell{dir: t.TempDir(), env: []string{"TZ=Asia/Tokyo"}}
		checkout().run(t, "sh", "-ec", `umask 077; cp -R --no-preserve=all .ci * "$0"`, elsewhere.dir)
		again := elsewhere.run(t, "bash", ".ci/release", version, t.TempDir(), runtime.GOARCH)
		if !strings.Contains(sums, again) {
			t.Errorf("a copy of the source gave\n%s, which is not among\n%s", again, sums)
		}
	})
}

func checkArchive(t *testing.T, dist shell, name, goarch string) {
	home, err := os.MkdirTemp("", "gopmd-release") // a test's own directory shuts others out
	testenv.Must(t, err, os.Chmod(home, 0o755))
	t.Cleanup(func() { os.RemoveAll(home) })
	dist.run(t, "tar", "-xzf", name+".tar.gz", "-C", home)
	tree := filepath.Join(home, name)

	files := []string{"LICENSE", "README.md", "docs/tool.md", "licenses/go/LICENSE",
		"completions/gopmd.bash", "completions/_gopmd", "completions/gopmd.fish"}
	for _, dep := range checkStatic(t, filepath.Join(tree, "gopmd")).Deps {
		files = append(files, "licenses/"+dep.Path+"/LICEN*")
	}
	for _, pattern := range files {
		if found, _ := filepath.Glob(filepath.Join(tree, pattern)); len(found) == 0 {
			t.Errorf("the archive lacks %s", pattern)
		}
	}

	var launcher []string
	if goarch != runtime.GOARCH {
		launcher = []string{testenv.Program(t, "qemu-"+emulators[goarch]+"-static", "qemu-user-static")}
	}
	gopmd := func(args ...string) string {
		argv := slices.Concat(launcher, []string{"./gopmd"}, args)
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = tree, []string{}
		if os.Geteuid() == 0 {
			const nobody = 65534
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		return testprog.Start(t, nil, cmd).Expect(0).Stdout()
	}
	want := "gopmd " + version + " " + runtime.Version() + " linux/" + goarch + "\n"
	if got, short := gopmd("version"), gopmd("--version"); got != want || short != want {
		t.Errorf("got %q and %q, want %q", got, short, want)
	}
	var v struct{ Version, Go, Arch string }
	if text := gopmd("version", "--json"); json.Unmarshal([]byte(text), &v) != nil || v.Version != version || v.Go != runtime.Version() || v.Arch != goarch {
		t.Errorf("version --json printed %s", text)
	}
	// The demo fails unless packets came back.
	t.Log(gopmd("demo", "--duration=2"))
}

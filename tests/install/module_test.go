// Package install tests the ways in which gopmd reaches its users: as a module
// that another depends on, as a release archive, and at a shell's prompt.
package install

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

const (
	module = "github.com/gopmd/gopmd"
	// version is part of the build cache's keys, so it never changes.
	version = "v1.0.0-test"
	// sharedFlags are those of .ci/release, whose compiled packages they share.
	sharedFlags = "-buildvcs=false -trimpath -gcflags=all=-dwarf=false"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// shell runs commands that may take as long as a compiler does.
type shell struct {
	dir string
	env []string
}

// run returns the standard output of a command that must succeed.
func (s shell) run(t *testing.T, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	cmd.Env = append(cmd.Environ(), s.env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", argv, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func checkout() shell { return shell{dir: testenv.ModuleRoot()} }

// publish puts the working tree, as it is, in a new git repository. It returns
// an empty directory in which the go command finds that repository in place of
// the real one, has its own module cache, and cannot reach the network.
func publish(t *testing.T) shell {
	git, root := testenv.Program(t, "git", "git"), t.TempDir()
	repository, config := filepath.Join(root, "gopmd.git"), filepath.Join(root, "gitconfig")
	checkout().run(t, "go", "mod", "download")
	s := shell{dir: t.TempDir(), env: []string{
		"GIT_CONFIG_GLOBAL=" + config, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off", "GOWORK=off",
		"GOPROXY=file://" + checkout().run(t, "go", "env", "GOMODCACHE") + "/cache/download",
		"GOMODCACHE=" + filepath.Join(root, "modules"), "GOFLAGS=-modcacherw " + sharedFlags,
		"GOTOOLCHAIN=local", // go test has put its own first in PATH
	}}
	// A git hook that runs the tests would point these at the checkout's own repository.
	for name := range strings.FieldsSeq(s.run(t, git, "rev-parse", "--local-env-vars")) {
		t.Setenv(name, "")
		testenv.Must(t, os.Unsetenv(name))
	}
	s.run(t, git, "config", "--global", "url.file://"+repository+".insteadOf", "https://"+module)
	s.run(t, git, "config", "--global", "user.name", "test")
	s.run(t, git, "config", "--global", "user.email", "test@example.com")
	s.run(t, git, "init", "--bare", repository)
	tree := shell{dir: testenv.ModuleRoot(), env: append(slices.Clone(s.env), "GIT_DIR="+repository, "GIT_WORK_TREE="+testenv.ModuleRoot())}
	tree.run(t, git, "add", ".")
	tree.run(t, git, "commit", "--message=Working tree")
	tree.run(t, git, "tag", version)
	return s
}

// codeBlocks returns the fenced blocks of a page that are in a language.
func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	text, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(), page))
	testenv.Must(t, err)
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(m[1]))
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}

func checkStatic(t *testing.T, program string) *buildinfo.BuildInfo {
	file, err := elf.Open(program)
	testenv.Must(t, err)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
		t.Errorf("%s is linked dynamically", program)
	}
	info, err := buildinfo.ReadFile(program)
	testenv.Must(t, err)
	return info
}

func TestFromAnEmptyModule(t *testing.T) {
	testenv.Slow(t, "it compiles whole programs")
	s := publish(t)
	if t.Run("forwarder", func(t *testing.T) { checkForwarder(t, s) }) {
		t.Run("driver", func(t *testing.T) { checkDriver(t, s) })
	}
}

// checkForwarder does what the README says, with its program and its commands.
func checkForwarder(t *testing.T, s shell) {
	testenv.Must(t, os.WriteFile(filepath.Join(s.dir, "main.go"), []byte(codeBlocks(t, "README.md", "go")[0]), 0o666))
	blocks := codeBlocks(t, "README.md", "sh")
	at := slices.IndexFunc(blocks, func(block string) bool { return strings.HasPrefix(block, "go mod init") })
	if at < 0 {
		t.Fatal("no block of the README starts with go mod init")
	}
	build, arguments, _ := strings.Cut(blocks[at], "\n./forwarder ")
	s.run(t, "sh", "-ec", build)

	program := filepath.Join(s.dir, "forwarder")
	var linked []string
	for _, dep := range checkStatic(t, program).Deps {
		if linked = append(linked, dep.Path); dep.Replace != nil || dep.Path == module && dep.Version != version {
			t.Errorf("the program has %+v", dep)
		}
	}
	want := []string{"github.com/klauspost/cpuid/v2", "github.com/mattn/go-colorable", "github.com/mattn/go-isatty",
		"github.com/rs/zerolog", module, "github.com/spf13/pflag", "golang.org/x/sys"}
	if !slices.Equal(linked, want) {
		t.Errorf("the program links\n%q, not\n%q", linked, want)
	}

	// The program says nothing until it ends, so give it longer and longer.
	arguments, _, _ = strings.Cut(arguments, "#")
	forwarded := regexp.MustCompile(`received [1-9]\d* packets, sent [1-9]`)
	for _, seconds := range []string{"0.5", "2", "8", "32"} {
		argv := slices.Concat([]string{"--preserve-status", "--signal=INT", seconds, program, "--no-huge"}, strings.Fields(arguments))
		p := testprog.Start(t, nil, exec.Command("timeout", argv...))
		if p.Wait() == 0 && forwarded.MatchString(p.Output()) {
			return
		}
	}
	t.Error("the program forwarded nothing")
}

func checkDriver(t *testing.T, s shell) {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("PCI devices cannot be driven on this architecture")
	}
	testenv.Must(t, os.CopyFS(filepath.Join(s.dir, "toynic"), os.DirFS("testdata/toynic")))
	s.env = append(slices.Clone(s.env), "CGO_ENABLED=0")
	s.run(t, "go", "get", "-t", "./toynic")
	out := s.run(t, "go", "test", "-count=1", "-vet=off", "-v", "./toynic")
	// The device has one queue, so the check of several is the one to be skipped.
	if !strings.Contains(out, "--- PASS: TestConformance/") || strings.Count(out, "--- SKIP") > 1 {
		t.Errorf("the suite did not run in full:\n%s", out)
	}
}

func TestDriverGuideQuotesTheDriver(t *testing.T) {
	files, err := filepath.Glob("testdata/toynic/*.go")
	testenv.Must(t, err)
	var source strings.Builder
	for _, file := range append(files, "testdata/outside/main.go") {
		text, err := os.ReadFile(file)
		testenv.Must(t, err)
		source.Write(text)
	}
	for _, block := range codeBlocks(t, "docs/writing-a-driver.md", "go") {
		if !strings.Contains(source.String(), block) {
			t.Errorf("testdata/toynic does not have this block of the guide:\n%s", block)
		}
	}
}

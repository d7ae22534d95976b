package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

// completed holds what is typed before a tab, and what the line then is.
var completed = [][2]string{
	{"vers", "version"},
	{"devices unb", "devices unbind"},
	{"fwd --forw", "fwd --forward-mode"},
	{"fwd --no-hu", "fwd --no-huge"},
	{"fwd -- --no-hu", "fwd -- --no-hu"}, // no EAL option may follow --
	{"fwd -l 1 -- --forward-mode=flo", "fwd -l 1 -- --forward-mode=flowgen"},
	{"fwd --no-huge --forward-mode icm", "fwd --no-huge --forward-mode icmpecho"},
	{"fwd --vdev net_mem", "fwd --vdev net_memif0"},
	{"fwd --vdev net_null0,size=9 --vdev=net_nu", "fwd --vdev net_null0,size=9 --vdev=net_null1"},
	{"info --sim ml", "info --sim mlx5"},
	{"demo --iova-mode p", "demo --iova-mode pa"},
	{"capture -Q o", "capture -Q out"},
	{"capture -w sam", "capture -w sample.pcapng"},
	{"fwd --burst sam", "fwd --burst sam"}, // a number is no file
}

// TestShellsComplete types at each shell's prompt, on a terminal. After the
// tab it puts echo before the line, to see what that has become.
func TestShellsComplete(t *testing.T) {
	testenv.Slow(t, "it compiles whole programs")
	const library = "/usr/share/bash-completion/bash_completion"
	program := testprog.Build(t, "cmd/gopmd")
	for name, sh := range map[string]struct{ options, setUp string }{
		"bash": {"--norc", "source " + library + "; source <(gopmd completion bash)"},
		"zsh":  {"-f", "bindkey -e; autoload compinit; compinit -u -D; source <(gopmd completion zsh)"},
		"fish": {"--no-config", "gopmd completion fish | source"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := os.Stat(library); name == "bash" && err != nil {
				testenv.Missing(t, "needs Debian's bash-completion")
			}
			home := t.TempDir()
			testenv.Must(t, os.WriteFile(filepath.Join(home, "sample.pcapng"), nil, 0o666))
			cmd := exec.Command(testenv.Program(t, "script", "bsdutils"), "-qc", testenv.Program(t, name, name)+" "+sh.options, os.DevNull)
			cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "TERM=vt100", "PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH")}
			keyboard, err := cmd.StdinPipe()
			testenv.Must(t, err)
			p := testprog.Start(t, nil, cmd)
			// enter returns the words that echo prints between two marks, which
			// are quoted so that the typing itself does not show them.
			enter := func(n int, keys string) string {
				const home, end = "\x01", "\x05"
				_, err := fmt.Fprintf(keyboard, "%s%secho 'from'%d %s 'to'%[3]d\n", keys, home, n, end)
				testenv.Must(t, err)
				from, to := fmt.Sprintf("from%d ", n), fmt.Sprintf(" to%d", n)
				out, _, _ := strings.Cut(p.Await(to).Stdout(), to)
				_, line, _ := strings.Cut(out, from)
				return line
			}
			_, err = fmt.Fprintln(keyboard, sh.setUp)
			testenv.Must(t, err)
			enter(0, "ready")
			for i, c := range completed {
				if got := enter(i+1, "gopmd "+c[0]+"\t"); got != "gopmd "+c[1] {
					t.Errorf("%q became %q, not %q", c[0], got, c[1])
				}
			}
		})
	}
}

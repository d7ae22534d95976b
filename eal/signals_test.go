package eal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const roleVariable = "GOPMD_EAL_TEST_ROLE"

// signalled is the program of a child process. It prints how it ended.
func signalled(ctx context.Context, _ *Runtime, _ []string) error {
	role := os.Getenv(roleVariable)
	if role == "blocked" {
		go os.Stderr.Write(make([]byte, 1<<20)) // it never returns
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
	<-ctx.Done()
	fmt.Println("context:", ctx.Err())
	for role == "blocked" {
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(20 * time.Millisecond)
	}
	return nil
}

func TestSignals(t *testing.T) {
	if os.Getenv(roleVariable) != "" {
		testenv.Must(t, Main(nil, signalled))
		return
	}
	if _, ok := errors.AsType[*exec.ExitError](exec.Command(os.Args[0], "-no-such-flag").Run()); !ok {
		t.Skip("an emulated test cannot start itself")
	}
	for _, c := range []struct{ role, ignored, said, status string }{
		{"plain", "USR1", "context canceled", "exit status 0"},
		{"blocked", "INT", "context canceled", "exit status 130"},
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", `trap "" $1; exec "$0" -test.run='^TestSignals$' -test.timeout=$2`, os.Args[0], c.ignored, testenv.Patience.String())
		cmd.Env = append(os.Environ(), roleVariable+"="+c.role)
		_, unread := cmd.StderrPipe()
		out, err := cmd.StdoutPipe()
		testenv.Must(t, unread, err, cmd.Start())
		said, _ := bufio.NewReader(out).ReadString('\n')
		if _ = cmd.Wait(); said != "context: "+c.said+"\n" || cmd.ProcessState.String() != c.status {
			t.Errorf("%s: said %q and ended with %v", c.role, said, cmd.ProcessState)
		}
	}
}

func TestLogIsOneHarmlessLine(t *testing.T) {
	var out strings.Builder
	log := zerolog.New(zerolog.ConsoleWriter{Out: terminal{&out}, NoColor: true})
	log.Info().Msg("é\x1b[2J\nforged")
	testenv.WantText(t, out.String(), `é\x1b[2J\nforged`+"\n")
}

func TestLogPatterns(t *testing.T) {
	for text, want := range map[string]string{`lib\.e.*,8`: "eal", "net,8": "pmd.net.null", "pmd.*:8": "pmd.net.null", "lib.eal:8": "eal"} {
		level, err := parseLogLevel(text)
		testenv.Must(t, err)
		for _, component := range []string{"eal", "pmd.net.null"} {
			if got, _ := level.match(component); got != (component == want) {
				t.Errorf("%s matches %s: %t", text, component, got)
			}
		}
	}
}

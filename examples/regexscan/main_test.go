package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/captest"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_REGEXSCAN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestCommandLines(t *testing.T) {
	const header = "dst---src---\x88\xb5"
	request := header + "GET /a HTTP/1.1\r\nUser-Agent: curl/8\r\n"
	frames := [][]byte{[]byte(request), []byte(header + strings.Repeat(".", 2030) + "\x16\x03\x01\n\x81\x01")}
	for range 40 {
		frames = append(frames, []byte(header))
	}
	capture := captest.Write(t, append(frames, []byte(request[:29]))...)
	const matches = "1 1 14 15\n1 2 31 16\n2 30 2044 6\n43 1 14 15\n"
	huge := captest.Write(t, make([]byte, 20000), []byte(request[:29]))
	busy := captest.Write(t, []byte(strings.Repeat(request[14:29], 255)))
	unsupported := filepath.Join(t.TempDir(), "rules")
	if err := os.WriteFile(unsupported, []byte("5,/ab(?!c)/\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"-- --rules http.rules " + capture, 0, matches, "driver=regex_soft\n"},
		{"--sim mlx5,profile=ro-only -- --rules http.rules " + capture, 0, matches, "driver=regex_mlx5\n"},
		{"--sim mlx5,profile=bf3 -- --rules http.rules " + huge, 1, "2 1 14 15\n", "packet 1 has 20000 bytes"},
		{"--sim mlx5,profile=bf3 -- --rules http.rules " + busy, 0, "1 1 3795 15\n", "packet 1: overflow"},
		{"--sim mlx5,profile=cx5 -- --rules http.rules " + capture, 1, "", "no regex engine"},
		{"--vdev net_null0 -- --rules http.rules " + capture, 2, "", "no such driver"},
		{"-- --rules " + unsupported + " " + capture, 1, "", "rule 5, position 2"},
		{"-- --rules http.rules http.rules", 1, "", "http.rules"},
		{"-- --rules absent " + capture, 1, "", "no such file"},
		{"-- " + capture, 2, "", "usage:"},
	} {
		cmd := exec.Command(os.Args[0], strings.Fields("--no-huge "+c.args)...)
		var stdout, stderr strings.Builder
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "RUN_REGEXSCAN=1"), &stdout, &stderr
		err := cmd.Run()
		got := stdout.String()
		if strings.Count(got, "\n") == 254 { // only the last counts
			got = got[len(got)-len(c.stdout):]
		}
		if cmd.ProcessState.ExitCode() != c.status || got != c.stdout || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("%s: %v\n%s%s", c.args, err, &stdout, &stderr)
		}
	}
}

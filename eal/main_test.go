package eal_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/net/null"
)

func openAll(_ context.Context, rt *eal.Runtime, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%w: test [EAL options]", eal.ErrUsage)
	}
	_, err := ethdev.OpenAll(rt, ethdev.Config{})
	return err
}

func TestExitStatusTellsMistakesFromFailures(t *testing.T) {
	for line, want := range map[string]int{
		"--vdev net_null0":                  0,
		"--vdev net_null0 --vdev net_null0": 1,
		"--no-pci":                          2,
		"--vdev net_null0 -- extra":         2,
		"--vdev net_null0 --iova-mode x":    2,
		"--vdev net_null0 -l 60000":         2,
		"--vdev net_nullify":                2,
		"--vdev net_null --vdev eth_null1 --vdev net_null_rx --vdev net_nulla --vdev vdev:net_null-2": 0,
		"--vdev net_null0,size=04000": 0, // 2048, which just fits a buffer
		"--vdev net_nil0":             2,
		"--vdev net_null0,size=x":     2,
		"--vdev net_null0,colour=red": 2,
	} {
		err := eal.Main(strings.Fields("--no-huge "+line), openAll)
		if got := eal.ExitStatus(err); got != want || errors.Is(err, eal.ErrUsage) != (want == 2) {
			t.Errorf("%s: status %d for %v, want %d", line, got, err, want)
		}
	}
}

func TestErrorsDoNotRepeatAMisplacedSecret(t *testing.T) {
	anySecret := []string{
		"--vdev x_y,=%s", "--vdev net_null0,%s", "--vdev net_null0,key%s", "--vdev net_null0,secret:%s", "--vdev net_null0,secret~%s",
		"--vdev net_null0,secert=%s", "--vdev net_null0,size=64~secret=%s", "--vdev net_null0,size=64;secret=%s",
		"--vdev net_null0,size=1secret:%s",
		"--vdev key=%s", "--vdev=,key=%s", "--vdev net_null0~secret=%s", "--vdev net_null0, %s --", "--vdev net_null0, key=%s",
		"--vdev net_null0,secret= %s", "--vdev net_null0,secret =%s", "--vdev net_null0 %s --", "--vdve=x,key=%s --", "-a --vdev=x,key=%s",
		"--vfio-vf-token %s", "--vdev net_null0,class=%s",
	}
	keysOnly := append([]string{"--vdev net_null0,size=%s", "--vdev %s"}, anySecret...)
	for secret, lines := range map[string][]string{
		"00112233445566778899aabbccddeeff": keysOnly, "q83vEjRWeJCrze8SNFZ4kA==": keysOnly, "q83vEjRWeJCrze8SNFZ4kA": keysOnly, "hunter": anySecret,
	} {
		for _, line := range lines {
			args := strings.Fields("--no-huge --log-level=off " + fmt.Sprintf(line, secret))
			for i := range args {
				args[i] = strings.ReplaceAll(args[i], "~", " ")
			}
			err := eal.Main(args, openAll)
			if !errors.Is(err, eal.ErrUsage) || strings.Contains(strings.ToLower(err.Error()), strings.ToLower(secret[:6])) {
				t.Errorf("%q gave %v", args, err)
			}
		}
	}
}

func TestMisplacedOptionGetsAHint(t *testing.T) {
	testenv.WantError(t, eal.Main([]string{"--", "--vdev=net_null0"}, openAll), "--vdev is an EAL option: put it before --")
	testenv.WantError(t, eal.Main([]string{"--", "-l", "0"}, openAll), "if -l is meant as an EAL option")
	if err := eal.Main([]string{"--", "-list"}, openAll); strings.Contains(err.Error(), "before --") {
		t.Error(err)
	}
}

func TestErrorsHoldNoControlCharacters(t *testing.T) {
	const text = "\x1b[2J\r\u009b\x9b"
	fail := func(context.Context, *eal.Runtime, []string) error { return fmt.Errorf("%s: %w", text, fs.ErrExist) }
	for _, args := range [][]string{{"-A" + text, "--"}, {"--huge-dir", text}, {"--log-level", "(" + text + ",8"}, nil} {
		err := eal.Main(args, fail)
		if err == nil || strings.ContainsAny(err.Error(), "\x1b\r\u009b") || !utf8.ValidString(err.Error()) || args == nil && !errors.Is(err, fs.ErrExist) {
			t.Errorf("%q gave %q", args, err)
		}
	}
}

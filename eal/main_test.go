package eal_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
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
		"--vdev net_nil0":                   2,
		"--vdev net_null0,size=x":           2,
		"--vdev net_null0,colour=red":       2,
	} {
		err := eal.Main(strings.Fields("--no-huge "+line), openAll)
		if got := eal.ExitStatus(err); got != want || errors.Is(err, eal.ErrUsage) != (want == 2) {
			t.Errorf("%s: status %d for %v, want %d", line, got, err, want)
		}
	}
}

func TestErrorsDoNotRepeatAMisplacedSecret(t *testing.T) {
	const secret = "00112233445566778899aabbccddeeff"
	for _, line := range []string{
		"--vdev net_null0,%s", "--vdev net_null0,=%s", "--vdev net_null0,size=%s", "--vdev net_null0,key%s",
		"--vdev key=%s", "--vdev=,key=%s", "--vdev net_null0, %s --", "--vdev net_null0, key=%s --", "--vdve=x,key=%s --",
		"-a --vdev=x,key=%s",
	} {
		err := eal.Main(strings.Fields("--no-huge "+fmt.Sprintf(line, secret)), openAll)
		if !errors.Is(err, eal.ErrUsage) || strings.Contains(err.Error(), secret[:8]) {
			t.Errorf("%s gave %v", line, err)
		}
	}
}

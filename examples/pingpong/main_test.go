package main

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
)

func TestOnTheModel(t *testing.T) {
	if !barrier.HasMMIO64 {
		t.Skip("the hns doorbells need 64-bit stores")
	}
	var out strings.Builder
	err := eal.Main(strings.Fields("--no-huge --sim hns"), func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		o, err := parse(strings.Fields("--size 5000 --count 150"), rt.Config().Devices)
		if err != nil {
			return err
		}
		return run(ctx, rt, o, &out)
	})
	if want := regexp.MustCompile(`^latency: +150 round trips of 5000 bytes.*\nbandwidth: 150 writes.*Gbit/s`); err != nil || !want.MatchString(out.String()) {
		t.Errorf("it printed %q, %v", &out, err)
	}
}

func TestWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"": "name one device", "--size 0 rxe0": "--size must be", "--listen :1 --connect :1 rxe0": "not both",
	} {
		if _, err := parse(strings.Fields(args), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", args, err, want)
		}
	}
}

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
)

func TestOnTheModel(t *testing.T) {
	if !barrier.HasMMIO64 {
		t.Skip("the hns doorbells need 64-bit stores")
	}
	o, err := parse(strings.Fields("--no-huge --sim hns -- --size 5000 --count 150"))
	var out strings.Builder
	if err == nil {
		err = run(t.Context(), o, &out)
	}
	if want := regexp.MustCompile(`^latency: +150 round trips of 5000 bytes.*\nbandwidth: 150 writes.*Gbit/s`); err != nil || !want.MatchString(out.String()) {
		t.Errorf("it printed %q, %v", &out, err)
	}
}

func TestWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"": "name one device", "-- --size 0 rxe0": "--size must be", "-- --listen :1 --connect :1 rxe0": "not both",
	} {
		if _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", args, err, want)
		}
	}
}

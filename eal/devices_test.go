package eal

import (
	"fmt"
	"strings"
	"testing"
)

func TestSimNeedsItsImport(t *testing.T) {
	if _, err := Init(Config{Sim: []string{"mlx5"}}); !strings.Contains(fmt.Sprint(err), "gopmd/sim/all") {
		t.Errorf("got %v", err)
	}
}

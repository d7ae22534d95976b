package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/captest"
	"github.com/gopmd/gopmd/internal/testenv"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_SKELETON") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestSwapsAddressesUntilInterrupted(t *testing.T) {
	in, out := captest.Write(t, []byte("dst---src---\x88\xb5payload")), filepath.Join(t.TempDir(), "out.pcap")
	want := []byte("src---dst---\x88\xb5payload")

	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], "--no-huge", "--vdev", "net_pcap0,rx_pcap="+in+",tx_pcap="+out)
	var stdout strings.Builder
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "RUN_SKELETON=1"), &stdout, t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the swapped frame is written", func() bool {
		written, _ := os.ReadFile(out)
		return bytes.HasSuffix(written, want)
	})
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil || stdout.String() != "net_pcap0: received 1 packets, sent 1\n" {
		t.Errorf("ended with %v and printed %q", err, &stdout)
	}
}

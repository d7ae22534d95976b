package kit_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// An x86 host runs a driver that lacks the barrier without complaint, so this reads
// what the compiler makes for arm64.
func TestPublishHasTheBarrierBeforeTheStore(t *testing.T) {
	build := exec.Command(testenv.Program(t, "go", "golang-go"), "build", "-gcflags=-S", "publish.go")
	build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
	listing, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, listing)
	}
	ordering := regexp.MustCompile(`\t(?:CALL\t\S*barrier\.(toDevice|storeRelease)|(STLR))`)
	for _, name := range []string{"Publish16", "Publish32"} {
		_, code, _ := strings.Cut(string(listing), "."+name+" STEXT")
		code, _, _ = strings.Cut(code, " STEXT")
		var steps []string
		for _, match := range ordering.FindAllStringSubmatch(code, -1) {
			steps = append(steps, strings.Replace(match[1]+match[2], "STLR", "storeRelease", 1))
		}
		if want := []string{"toDevice", "storeRelease"}; !slices.Equal(steps, want) {
			t.Errorf("%s does %v, want %v:\n%s", name, steps, want, code)
		}
	}
}

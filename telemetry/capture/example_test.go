package capture_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/telemetry/capture"
)

// While this program runs, "gopmd capture --file-prefix router -w out.pcapng"
// records its port.
func Example() {
	// A real program leaves the directory alone, so that the tool finds it.
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	defer os.Setenv("RUNTIME_DIRECTORY", os.Getenv("RUNTIME_DIRECTORY"))
	os.Setenv("RUNTIME_DIRECTORY", dir)

	rt, err := eal.Init(eal.Config{FilePrefix: "router"})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	server, err := capture.Serve(rt, capture.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(filepath.Rel(dir, filepath.Dir(server.Path())))
	// Open ports and call rt.Run.

	// Output: dpdk/router <nil>
}

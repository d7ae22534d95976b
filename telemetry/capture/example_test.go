package capture_test

import (
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/telemetry/capture"
)

// While this program runs, "gopmd capture --file-prefix router -w out.pcapng"
// records its port.
func ExampleServe() {
	rt, err := eal.Init(eal.Config{FilePrefix: "router"})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	if err := capture.Serve(rt, capture.Config{}); err != nil {
		log.Print(err) // forwarding can go on without it
	}
	// Open ports and call rt.Run.
}

package telemetry_test

import (
	"fmt"
	"log"
	"net"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/telemetry"
)

// A program serves telemetry, with one command of its own.
func Example() {
	rt, err := eal.Init(eal.Config{FilePrefix: "myapp"})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	server, err := telemetry.Serve(rt, telemetry.Config{})
	if err != nil {
		log.Fatal(err)
	}
	var sessions atomic.Int64
	err = telemetry.Handle(server, "/myapp/sessions", "Counts the sessions", func(string) (int64, error) {
		return sessions.Load(), nil
	})
	if err != nil {
		log.Fatal(err)
	}
	sessions.Add(3)

	// This is what "dpdk-telemetry.py -f myapp" does.
	conn, err := net.Dial("unixpacket", server.Path())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "/myapp/sessions")
	reply := make([]byte, 16384)
	n := 0
	for range 2 { // a greeting comes first
		if n, err = conn.Read(reply); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s\n", reply[:n])
	// Output: {"/myapp/sessions":3}
}

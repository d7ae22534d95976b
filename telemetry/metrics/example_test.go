package metrics_test

import (
	"bufio"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/telemetry/metrics"
)

func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	server, err := metrics.Serve(rt, metrics.Config{Address: ":0"}) // any free port on loopback
	if err != nil {
		log.Fatal(err)
	}
	if _, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Name: "packets", Size: 512}); err != nil {
		log.Fatal(err)
	}

	reply, err := http.Get(fmt.Sprintf("http://%v/metrics", server.Addr()))
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "gopmd_pool") {
			fmt.Println(lines.Text())
		}
	}
	// Output:
	// gopmd_pool_buffers{pool="packets"} 512
	// gopmd_pool_used_buffers{pool="packets"} 0
}

package mlx5regex_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// Program the model's engines. For an adapter, read the database from rxpc's output.
func Example() {
	rt, err := eal.Init(eal.Config{Sim: []string{"mlx5,profile=bf3"}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	var config regexdev.Config
	if config.Compiled, err = mlx5sim.CompileRules([]regexdev.Rule{{ID: 1, Pattern: `GET /\S*`}}); err != nil {
		log.Fatal(err)
	}
	device, err := mlx5regex.Open(rt, mlx5regex.Options{Address: rt.Config().Devices[0]}, config)
	if err != nil {
		log.Fatal(err)
	}
	c := device.Capabilities()
	fmt.Printf("%s scans %d bytes in %d segments for %d matches\n", device.Driver(), c.MaxLength, c.MaxSegments, c.MaxMatches)
	// Output: regex_mlx5 scans 16384 bytes in 128 segments for 254 matches
}

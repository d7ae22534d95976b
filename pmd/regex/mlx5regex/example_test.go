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
	fmt.Printf("%s %+v\n", device.Driver(), device.Capabilities())
	// Output: regex_mlx5 {MaxLength:16384 MaxSegments:128 MaxMatches:254}
}

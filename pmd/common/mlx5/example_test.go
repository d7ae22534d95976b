package mlx5_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	_ "github.com/gopmd/gopmd/sim/all"
)

func ExampleQuery() {
	rt, err := eal.Init(eal.Config{Sim: []string{"mlx5,profile=bf3"}}) // or Devices: []string{"03:00.0"}
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	adapter, err := mlx5.Query(rt, rt.Config().Devices[0])
	if err != nil {
		log.Fatal(err)
	}
	crypto := adapter.Capabilities.Crypto
	fmt.Println(adapter.PCI.ID, "has AES-GCM:", crypto != nil && crypto.GCM256)
	// Output: 15b3:a2dc has AES-GCM: true
}

package mlx5crypto_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/crypto/mlx5crypto"
	_ "github.com/gopmd/gopmd/sim/mlx5sim"
)

// Open a model of a BlueField-3. For an adapter, give its PCI address.
func ExampleOpen() {
	rt, err := eal.Init(eal.Config{Sim: []string{"mlx5,profile=bf3"}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		log.Fatal(err)
	}
	device, err := mlx5crypto.Open(rt, mlx5crypto.Options{Address: rt.Config().Devices[0]}, cryptodev.Config{Depth: 8})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	for _, c := range device.Capabilities().Algorithms {
		fmt.Println(c.Algorithm, c.KeySizes, c.DataUnits, c.TagSizes)
	}
	// Output:
	// AES-XTS [32 64] [512 520 4048 4096 4160 1048576] []
	// AES-GCM [16 32] [] [12 16]
}

package softcrypto_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

func ExampleOpen() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	device, err := softcrypto.Open(rt, softcrypto.Options{}, cryptodev.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	for _, c := range device.Capabilities().Algorithms {
		fmt.Println(device.Name(), c.Algorithm, c.KeySizes)
	}
	// Output:
	// crypto_soft0 AES-XTS [32 64]
	// crypto_soft0 AES-GCM [16 24 32]
}

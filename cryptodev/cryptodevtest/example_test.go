package cryptodevtest_test

import (
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/cryptodev/cryptodevtest"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

// The whole conformance test of a driver.
func ExampleRun() {
	var t *testing.T // as passed to a test function
	cryptodevtest.Run(t, cryptodevtest.Harness{
		Open: func(t testing.TB, rt *eal.Runtime, config cryptodev.Config) *cryptodev.Device {
			device, err := softcrypto.Open(rt, softcrypto.Options{}, config)
			if err != nil {
				t.Fatal(err)
			}
			return device
		},
	})
}

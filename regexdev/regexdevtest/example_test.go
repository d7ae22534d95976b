package regexdevtest_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/regexdev/regexdevtest"
)

// The whole conformance test of a driver.
func ExampleRun() {
	var t *testing.T // as passed to a test function
	regexdevtest.Run(t, regexdevtest.Harness{
		Open: func(t testing.TB, rt *eal.Runtime, config regexdev.Config) *regexdev.Device {
			device, err := softregex.Open(rt, softregex.Options{}, config)
			if err != nil {
				t.Fatal(err)
			}
			return device
		},
	})
}

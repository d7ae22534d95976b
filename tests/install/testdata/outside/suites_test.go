package main

import (
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/cryptodev/cryptodevtest"
	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	_ "github.com/gopmd/gopmd/pmd/hns"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/rdma/rdmatest"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/regexdev/regexdevtest"
	_ "github.com/gopmd/gopmd/sim/hnssim"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestCrypto(t *testing.T) {
	cryptodevtest.Run(t, cryptodevtest.Harness{Open: func(_ testing.TB, rt *eal.Runtime, config cryptodev.Config) *cryptodev.Device {
		return must(cryptodev.Open(rt, "crypto_soft0", config))
	}})
}

func TestRegex(t *testing.T) {
	regexdevtest.Run(t, regexdevtest.Harness{Open: func(_ testing.TB, rt *eal.Runtime, config regexdev.Config) *regexdev.Device {
		return must(regexdev.Open(rt, "regex_soft0", config))
	}})
}

func TestRDMA(t *testing.T) {
	rdmatest.Run(t, rdmatest.Harness{
		Configure: func(_ testing.TB, config *eal.Config) { config.Sim = []string{"hns"} },
		Open: func(_ testing.TB, rt *eal.Runtime) (a, b *rdma.Device) {
			device := must(rdma.Open(rt, "hns_0", rdma.Config{Loopback: rdma.LoopbackOn}))
			return device, device
		},
	})
}

// Cpuinfo prints the calibrated CPU description as JSON.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/cpu"
)

func main() {
	if err := json.NewEncoder(os.Stdout).Encode(cpu.Detect().Calibrated(barrier.Cycles)); err != nil {
		log.Fatal(err)
	}
}

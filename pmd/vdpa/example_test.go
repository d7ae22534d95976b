package vdpa_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
	_ "github.com/gopmd/gopmd/sim/all" // a model stands in for the adapter
)

// The device serves whichever virtual machine connects, until it is closed.
func ExampleOpen() {
	rt, err := eal.Init(eal.Config{Sim: []string{"mlx5"}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		log.Fatal(err)
	}
	socket := filepath.Join(os.TempDir(), fmt.Sprint("vdpa", os.Getpid()))
	device, err := vdpa.Open(rt, rt.Config().Devices[0], vdpa.Config{Socket: socket, Queues: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	rings, err := device.Counters()
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(device.Driver(), "has", len(rings), "rings; frames sent:", rings[1].Completed+rings[3].Completed)
	// Output: vdpa_mlx5 has 4 rings; frames sent: 0
}

func ExampleDrivers() {
	fmt.Println(vdpa.Drivers())
	// Output: [vdpa_mlx5]
}

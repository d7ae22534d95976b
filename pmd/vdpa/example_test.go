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
func Example() {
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
	stats, err := device.Stats()
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(device.Driver(), "has", device.QueueCount(), "queues; frames sent:", stats.Tx.Completed)
	// Output: vdpa_mlx5 has 2 queues; frames sent: 0
}

func ExampleDrivers() {
	fmt.Println(vdpa.Drivers())
	// Output: [vdpa_mlx5]
}

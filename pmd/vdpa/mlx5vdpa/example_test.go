package mlx5vdpa_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/vdpa"
	"github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
	_ "github.com/gopmd/gopmd/sim/mlx5sim" // a model stands in for the adapter
)

// The adapter waits for a virtual machine to connect to the socket.
func Example() {
	rt, err := eal.Init(eal.Config{Sim: []string{"mlx5,profile=bf3"}})
	if err != nil {
		panic(err)
	}
	defer rt.Close()
	config := vdpa.Config{Socket: filepath.Join(os.TempDir(), fmt.Sprint("mlx5vdpa", os.Getpid()))}
	device, err := mlx5vdpa.Open(rt, mlx5vdpa.Options{Address: rt.Config().Devices[0]}, config)
	if err != nil {
		panic(err)
	}
	const logAll = 1 << 26 // VHOST_F_LOG_ALL
	fmt.Println("guests can migrate:", device.Capabilities().Features&logAll != 0)
	// Output: guests can migrate: true
}

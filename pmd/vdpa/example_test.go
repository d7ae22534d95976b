package vdpa_test

import (
	"fmt"

	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
)

func ExampleDrivers() {
	fmt.Println(vdpa.Drivers())
	// Output: [vdpa_mlx5]
}

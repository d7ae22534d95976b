// Package all links every device model, and enables the EAL option --sim.
//
//	import _ "github.com/gopmd/gopmd/sim/all"
package all

import (
	_ "github.com/gopmd/gopmd/sim" // the option itself
	_ "github.com/gopmd/gopmd/sim/enasim"
	_ "github.com/gopmd/gopmd/sim/gvnicsim"
	_ "github.com/gopmd/gopmd/sim/hnssim"
	_ "github.com/gopmd/gopmd/sim/iavfsim"
	_ "github.com/gopmd/gopmd/sim/ixgbesim"
	_ "github.com/gopmd/gopmd/sim/mlx5sim"
	_ "github.com/gopmd/gopmd/sim/virtionet"
)

// Package rdmaabi has the numbers of Linux's RDMA drivers.
package rdmaabi

import "github.com/gopmd/gopmd/internal/sys/uverbs"

// From enum rdma_driver_id.
const (
	DriverMLX5 uverbs.DriverID = 1
	DriverHNS  uverbs.DriverID = 12
	DriverRXE  uverbs.DriverID = 14
)

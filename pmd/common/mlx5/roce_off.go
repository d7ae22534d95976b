package mlx5

import (
	"fmt"
	"io"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// WithoutRoCE keeps RoCE off until the result is closed, as DPDK does for virtio
// queues. Under mlx5_core that takes a reload of the driver, which is the user's to do.
func (d *Device) WithoutRoCE() (io.Closer, error) {
	out := prm.QueryVportOut.New()
	if err := d.Exec(prm.In.Command(prm.OpQueryNICVportContext, 0), out); err != nil {
		return nil, err
	}
	if !prm.VportRoCE.Get(prm.QueryVportContext.In(out)) {
		return new(Closers), nil
	}
	v, ours := d.backend.(*vfioBackend)
	if !ours {
		return nil, fmt.Errorf("RoCE is on; turn it off with: devlink dev param set %[1]v name enable_roce value false cmode driverinit && devlink dev reload %[1]v", d.devlinkName())
	}
	return CloserFunc(v.enableRoCE), v.modifyVport(prm.ModifyVportRoCE, 0, func([]byte) {})
}

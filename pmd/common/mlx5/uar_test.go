package mlx5

import (
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func TestDoorbellInLargePage(t *testing.T) {
	caps := make([]byte, prm.CapPageSize)
	prm.VirtioCapDoorbellBarOffset.Set(caps, 0x1_0020_3000)
	if small, large := doorbellInPage(caps, 4<<10), doorbellInPage(caps, 64<<10); small != 0 || large != 0x3000 {
		t.Errorf("the doorbell is at %#x of 4 KiB, and %#x of 64 KiB", small, large)
	}
}

// Package drops is what the programs that report drops by reason have in common.
package drops

import (
	"strings"

	"github.com/gopmd/gopmd/ethdev"
)

// Suffix follows a reason's name in /ethdev/xstats, as in "tx_full_drops".
const Suffix = "_drops"

// Reasons returns every reason that has a name, so that those that have not
// occurred can be reported as zero.
func Reasons() (all []ethdev.DropReason) {
	for r := ethdev.DropReason(0); !strings.HasPrefix(r.String(), "DropReason("); r++ {
		all = append(all, r)
	}
	return all
}

// Package drops is what the programs that report drops by reason have in common.
package drops

// Suffix follows a reason's name in /ethdev/xstats, as in "tx_full_drops".
const Suffix = "_drops"

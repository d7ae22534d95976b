// Gopmd forwards, generates and counts packets on poll-mode ports.
//
//	gopmd COMMAND [EAL options] [--] [command options]
//
// The exit status is 0, 1 after a failure, or 2 after wrong usage. See
// docs/tool.md, or "gopmd help".
package main

import (
	"github.com/gopmd/gopmd/cmd/gopmd/cli"
	_ "github.com/gopmd/gopmd/pmd/all"
	_ "github.com/gopmd/gopmd/sim/all"
)

func main() { cli.Main() }

// This is the gopmd command with a driver from another module.
package main

import (
	_ "example.com/outside/toynic"

	"github.com/gopmd/gopmd/cmd/gopmd/cli"
)

func main() { cli.Main() }

package mlx5sim

import (
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/regexdev"
)

// CompileRules returns a database for regexdev.RuleSet's Compiled, in the model's
// own format. The model refuses any other, and no adapter takes this one. Its
// syntax and matches are those of the software driver.
func CompileRules(rules []regexdev.Rule) ([]byte, error) { return mlx5model.CompileRules(rules) }

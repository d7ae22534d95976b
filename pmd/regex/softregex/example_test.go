package softregex_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
)

// A rule that cannot be matched in linear time is refused, with its place.
func Example() {
	rt, err := eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	rules := regexdev.RuleSet{Rules: []regexdev.Rule{{ID: 12, Pattern: `(\w+) \1`}}}
	_, err = softregex.Open(rt, softregex.Options{}, regexdev.Config{RuleSet: rules})
	fmt.Println(err)
	// Output: regex_soft0: rule 12, position 6: a backreference (`\1`) is not supported; rewrite the rule without it
}

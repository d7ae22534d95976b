package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/regexdev"
)

// MaxSample is the longest [Config.Sample]: one buffer's worth.
const MaxSample = 2048

var regexSuite = suite[*regexDevice]{classRegex, openRegex, []check[*regexDevice]{
	{"scan", checkScan},
	{"chained", checkChainedScan},
}}

type regexDevice struct {
	*regexdev.Device
	pool *mbuf.Pool
}

func openRegex(s *step, rt *eal.Runtime) (_ *regexDevice, err error) {
	if len(s.Rules.Compiled)+len(s.Rules.Rules) == 0 {
		return nil, skip("needs --regex-rules")
	}
	d := new(regexDevice)
	if d.pool, err = sharedPool(rt, 512); err != nil {
		return nil, err
	}
	if d.Device, err = regexdev.Open(rt, s.target.text(classRegex), regexdev.Config{RuleSet: s.Rules, Depth: 16}); err != nil {
		return nil, err
	}
	noteLimits(s, d.Capabilities())
	return d, nil
}

// scan returns the matches in the sample, as the device orders them.
func (d *regexDevice) scan(s *step, segments int) (_ []regexdev.Match, err error) {
	text := []byte(cmp.Or(s.Sample, "The quick brown fox jumps over the lazy dog."))
	cache := d.pool.NewCache()
	defer cache.Close()
	op := new(regexdev.Op)
	if op.Src, err = newPacket(cache, text, (len(text)+segments-1)/segments); err != nil {
		return nil, err
	}
	defer cache.Free(op.Src)
	qp, err := d.Lease(0)
	if err != nil {
		return nil, err
	}
	defer qp.Release()
	if err := awaitOps(s, qp, []*regexdev.Op{op}); err != nil {
		return nil, err
	}
	if op.Status != regexdev.OK {
		return nil, fmt.Errorf("the scan ended as %q", op.Status)
	}
	return op.Matches, nil
}

func checkScan(s *step, d *regexDevice) error {
	matches, err := d.scan(s, 1)
	if err != nil {
		return err
	}
	s.note("%d matches, starting with %+v", len(matches), matches[:min(len(matches), 16)])
	if s.Sample != "" && len(matches) == 0 {
		return errors.New("no rule of group 1 matches --regex-text")
	}
	return nil
}

func checkChainedScan(s *step, d *regexDevice) error {
	switch {
	case s.Sample == "":
		return skip("needs --regex-text")
	case d.Capabilities().MaxSegments == 1:
		return skip("the device scans one segment only")
	}
	want, err := d.scan(s, 1)
	if err != nil {
		return err
	}
	got, err := d.scan(s, 2)
	if err == nil && len(got)+len(want) == 0 {
		return skip("nothing matches")
	}
	if err == nil && (len(got) != len(want) || slices.ContainsFunc(want, func(m regexdev.Match) bool { return !slices.Contains(got, m) })) {
		return fmt.Errorf("in two segments the text has other matches (%d) than in one (%d)", len(got), len(want))
	}
	return err
}

package gen

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
)

const (
	maxBPS = 1e13
	// wireOverhead is the preamble and the gap between frames, in bytes.
	wireOverhead = 20
)

// Rate is how fast a port sends. Set one field.
type Rate struct {
	PPS     float64 // frames a second
	BPS     float64 // bits a second, of frames with their FCS
	Percent float64 // of the link's speed, which the preamble and the gap between frames also use
	Max     bool    // all that the port takes
}

var (
	bitsUnit  = regexp.MustCompile(`(?i)(bps|b/s|bits?(/s|/sec)?)$`)
	bytesUnit = regexp.MustCompile(`B(ps|/s)$`)
)

// UnmarshalText reads a rate such as "10k", "1.5Mpps", "100Mbit/s", "2Gbps", "50%" or "max".
func (r *Rate) UnmarshalText(text []byte) (err error) {
	var rate Rate
	switch s := strings.TrimSpace(string(text)); {
	case strings.EqualFold(s, "max"):
		rate.Max = true
	case bytesUnit.MatchString(s):
		return errors.New("a capital B means bytes: give bits, as in 800Mbit/s")
	case strings.HasSuffix(s, "%"):
		rate.Percent, err = traffic.ParseAmount(s, "%")
	case bitsUnit.MatchString(s):
		rate.BPS, err = traffic.ParseAmount(bitsUnit.ReplaceAllString(s, ""), "")
	default:
		rate.PPS, err = traffic.ParseAmount(s, "pps")
	}
	if err != nil || rate == (Rate{}) {
		return errors.New("give frames a second as in 10k or 1.5Mpps, bits as in 100Mbit/s, a share of the link as in 50%, or max")
	}
	*r = rate
	return r.check()
}

func (r Rate) check() error {
	switch r {
	case Rate{}, Rate{Max: true}:
		return nil
	case Rate{PPS: r.PPS}, Rate{BPS: r.BPS}, Rate{Percent: r.Percent}: // and so no NaN
		if min(r.PPS, r.BPS, r.Percent) >= 0 && r.PPS <= traffic.MaxRate && r.BPS <= maxBPS && r.Percent <= 100 {
			return nil
		}
	}
	return fmt.Errorf("give the rate in one unit, as a positive number of up to %gGpps, %gGbit/s or 100%%", traffic.MaxRate/1e9, maxBPS/1e9)
}

// unpaced is the frames a second of Rate.Max.
var unpaced = math.Inf(1)

// pps converts a rate that is set, for frames of that mean size. The speed is 0 if it is unknown.
func (r Rate) pps(size, speed float64) (float64, error) {
	pps := r.PPS + r.BPS/(8*size) + r.Percent/100*lineRate(size, speed)
	switch {
	case r.Max:
		return unpaced, nil
	case r.Percent > 0 && speed == 0:
		return 0, errors.New("its link has no known speed to take a percentage of: state one, as in --link-speed 10G, or give the rate in packets or bits")
	case pps < traffic.MinRate || pps > traffic.MaxRate:
		return 0, fmt.Errorf("the rate comes to %.3g frames a second: choose %d to %g", pps, traffic.MinRate, traffic.MaxRate)
	}
	return pps, nil
}

// lineRate returns how many frames of a size fill a link in a second.
func lineRate(size, speed float64) float64 { return speed / (8 * (size + wireOverhead)) }

package cli

import (
	"errors"
	"net"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/telemetry"
	"github.com/gopmd/gopmd/telemetry/capture"
	"github.com/gopmd/gopmd/telemetry/metrics"
)

// observers are the services that let other programs look into this one.
type observers struct {
	metrics string // an address, or empty for none
}

func (o *observers) addFlags(f *pflag.FlagSet) {
	f.Func("metrics", "serve Prometheus metrics, /healthz and /readyz at `ADDRESS`: a port on loopback, or HOST:PORT", func(text string) error {
		if o.metrics = strings.TrimSpace(text); o.metrics == "" {
			return errors.New("give a port, as in 9876")
		}
		return nil
	})
}

// start serves until the runtime closes. Only what the user asked for can fail.
func (o *observers) start(rt *eal.Runtime) error {
	log := rt.Logger("fwd")
	if o.metrics != "" {
		server, err := metrics.Serve(rt, metrics.Config{Address: o.metrics})
		if errors.As(err, new(*net.AddrError)) {
			return eal.UsageError(err)
		} else if err != nil {
			return err
		}
		log.Info().Msgf("metrics are at http://%v/metrics", server.Addr())
	}
	_, err := telemetry.Serve(rt, telemetry.Config{})
	if err == nil { // else the directory that they share is at fault
		_, err = capture.Serve(rt, capture.Config{})
	}
	if err != nil {
		log.Warn().Err(err).Msg("going on, though gopmd top or capture cannot connect; --no-telemetry silences this")
	}
	return nil
}

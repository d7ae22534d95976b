package metrics

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/workers"
)

// longestTurn is far above any pause of the collector or of a CPU quota, as the
// price of a false alarm is a restart.
const longestTurn = 5 * time.Second

// Liveness returns the handler that [Serve] has at /healthz. Each request asks the workers
// for a call of Worker.Running, and fails with status 503 if one has owed that for five
// seconds. A worker that is asleep, offline or not running is alive.
func Liveness(rt *eal.Runtime) http.Handler {
	pulse := workers.NewPulse(eal.Shared[workers.Crew](rt))
	return probe(func() (faults []string) {
		for i, silent := range pulse.Take(rt.Now()) {
			if silent >= longestTurn {
				faults = append(faults, fmt.Sprintf("worker %d has made no turn for %v", i, silent.Round(time.Second)))
			}
		}
		return faults
	})
}

// Readiness returns the handler that [Serve] has at /readyz. It fails with status 503
// unless workers are running and every open port's link is up. A bond stands for its members.
func Readiness(rt *eal.Runtime) http.Handler {
	return probe(func() (faults []string) {
		if !eal.Shared[workers.Crew](rt).Running() {
			faults = append(faults, "no worker is running")
		}
		for _, port := range ethdev.Ports(rt) {
			if link := port.Link(); !link.Up && !port.IsMember() {
				faults = append(faults, strings.TrimSuffix(fmt.Sprintf("port %q: the link is down: %s", port.Name(), link.Reason), ": "))
			}
		}
		return faults
	})
}

// probe answers in plain text, with a line for each fault.
type probe func() (faults []string)

func (p probe) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if faults := p(); faults != nil {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

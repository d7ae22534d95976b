package iavf

import (
	"time"

	"github.com/gopmd/gopmd/ethdev"
)

// countsTimeout is how long a reader waits for the PF, before it takes the last counts instead.
const countsTimeout = 100 * time.Millisecond

// startCounts takes a first reading, as only some PFs clear the counters in a reset.
func (d *device) startCounts() error {
	before := d.counts
	err := d.mail.tell(opStatistics, queueSelect{VSI: d.VSI})
	d.counts = before
	return err
}

func (d *device) addCounts(now statistics) {
	for i := range now {
		d.counts[i] += now[i] - min(d.lastCounts[i], now[i])
	}
	d.lastCounts = now
}

func (d *device) requestCounts() (asked bool) {
	if asked = d.trouble == nil && d.mail.awaited == 0 && d.mail.live(); asked {
		d.countsAt = time.Now()
		d.mail.post(opStatistics, encode(queueSelect{VSI: d.VSI}))
	}
	return asked
}

func (d *device) Counters() map[string]uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.step(); d.requestCounts() {
		_ = d.mail.await(countsTimeout) // a late answer counts when it comes
	}
	counters := map[string]uint64{}
	for i, name := range statisticNames {
		counters[name] = d.counts[i]
	}
	return counters
}

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.Counters()["rx_discards"]}
}

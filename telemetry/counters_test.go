package telemetry

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	"github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
)

func TestProgramCounters(t *testing.T) {
	r := newRig(t, Config{}, ample)
	r.rt.Counter(strings.Repeat("x", 2*dpdkMessage)).Add(nil, 3)
	r.rt.DropReason("a\"\n\xff").Add(nil, 4)
	const second = `{"id":1,"name":"a\"\n\ufffd","drops":true,"total":4}`
	c, _ := r.dial()
	c.want(map[string]string{
		"/eal/counters":    `{"/eal/counters":[{"id":0,"name":"` + strings.Repeat("x", 2*dpdkMessage) + `","drops":false,"total":3},` + second + `]}`,
		"/eal/counters,1":  `{"/eal/counters":[` + second + `]}`,
		"/eal/counters,2":  `{"/eal/counters":[]}`,
		"/eal/counters,-1": `{"/eal/counters":null}`,
	})
}

func TestAccelerators(t *testing.T) {
	r := newRig(t, Config{}, ample)
	crypto, cryptoErr := softcrypto.Open(r.rt, softcrypto.Options{}, cryptodev.Config{Queues: 2})
	_, err := softregex.Open(r.rt, softregex.Options{}, regexdev.Config{RuleSet: regexdev.RuleSet{Rules: []regexdev.Rule{{Pattern: "a"}}}})
	testenv.Must(t, cryptoErr, err)
	qp, err := crypto.Lease(0)
	testenv.Must(t, err)
	withoutSession := []*cryptodev.Op{{}}
	qp.Enqueue(withoutSession)
	testenv.Eventually(t, "the operation is done", func() bool { return qp.Dequeue(withoutSession) == 1 })
	qp.Release()
	c, _ := r.dial()
	c.want(map[string]string{
		"/cryptodev/list":   `{"/cryptodev/list":{"crypto_soft0":0}}`,
		"/cryptodev/info,0": `{"/cryptodev/info":{"device_name":"crypto_soft0","driver_name":"crypto_soft","max_nb_queue_pairs":2}}`,
		"/cryptodev/stats,0": `{"/cryptodev/stats":{"enqueued_count":1,"dequeued_count":1,"enqueue_err_count":0,"dequeue_err_count":1,` +
			`"bytes":0,"auth_failed":0,"invalid":1,"device_errors":0,"aborted":0}}`,
		"/cryptodev/stats,1": `{"/cryptodev/stats":null}`,
		"/regexdev/list":     `{"/regexdev/list":{"regex_soft0":1}}`,
		"/regexdev/stats,1": `{"/regexdev/stats":{"enqueued_count":0,"dequeued_count":0,"enqueue_err_count":0,"dequeue_err_count":0,` +
			`"bytes":0,"matches":0,"overflows":0,"invalid":0,"device_errors":0,"aborted":0}}`,
	})
	testenv.Must(t, crypto.Close())
	c.want(map[string]string{"/cryptodev/list": `{"/cryptodev/list":{}}`})
}

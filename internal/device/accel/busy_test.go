package accel_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	"github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
)

type queuePair[Op any] interface {
	Enqueue([]*Op) int
	Dequeue([]*Op) int
}

// checkBusy polls an empty queue pair, and then moves an operation through it.
func checkBusy[Op any, Q queuePair[Op]](t *testing.T, rt *eal.Runtime, lease func(*eal.Worker) (Q, error)) {
	crew := eal.Shared[workers.Crew](rt)
	defer crew.Watch()()
	busy := func() time.Duration {
		_, all := crew.Usage()
		return all[0]
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	testenv.Must(t, rt.Run(ctx, func(w *eal.Worker) error {
		if w.Index() != 0 {
			return nil
		}
		qp, err := lease(w)
		if err != nil {
			return err
		}
		burst, before := []*Op{new(Op)}, busy()
		for i := 0; i < 1000 && w.Running(); i++ {
			qp.Dequeue(burst)
		}
		if busy() != before {
			return errors.New("empty polls counted as work")
		}
		for w.Running() {
			qp.Enqueue(burst)
			if qp.Dequeue(burst); busy() > before {
				return nil
			}
		}
		return errors.New("moving operations never counted as work")
	}))
}

func TestQueuePairsMarkTheirWorkerBusy(t *testing.T) {
	rt, err := eal.Init(eal.Config{})
	testenv.Must(t, err)
	defer rt.Close()
	crypto, err := softcrypto.Open(rt, softcrypto.Options{}, cryptodev.Config{})
	testenv.Must(t, err)
	checkBusy(t, rt, crypto.QueuePair)
	rules := regexdev.RuleSet{Rules: []regexdev.Rule{{Pattern: "a"}}}
	regex, err := softregex.Open(rt, softregex.Options{}, regexdev.Config{RuleSet: rules})
	testenv.Must(t, err)
	checkBusy(t, rt, regex.QueuePair)
}

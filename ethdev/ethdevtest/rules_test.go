package ethdevtest

import (
	"errors"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
)

// The model offloads rules only to get them wrong.

func (m *model) CheckRule(flow.Rule, int) error {
	if m.flaw == "ignores its rules" {
		return nil
	}
	return errors.ErrUnsupported
}

func (m *model) AddRule(flow.Rule, int) (ethdev.OffloadedRule, error) { return ignoredRule{}, nil }

func (m *model) Isolated() bool { return m.flaw == "is not isolated" }

type ignoredRule struct{}

func (ignoredRule) Count() (packets, bytes uint64, err error) { return 0, 0, nil }
func (ignoredRule) Remove() error                             { return nil }

package mlx5

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

var (
	// ErrTimeout is wrapped by the error of a command that firmware never answered.
	ErrTimeout = errors.New("firmware did not answer")
	// ErrFailed is wrapped by every error once the adapter has stopped working.
	ErrFailed = errors.New("the adapter has failed; close it and open it again")
)

// CommandError is firmware's refusal of a command.
type CommandError struct {
	Command  prm.Opcode
	OpMod    uint16
	Status   prm.Status
	Syndrome uint32 // identifies the check that failed, to the vendor
}

func (e *CommandError) Error() string {
	return fmt.Sprintf("firmware refused %v (op_mod %#x): status %v (%#x), syndrome %#x", e.Command, e.OpMod, e.Status, uint8(e.Status), e.Syndrome)
}

// commandError returns the refusal in a command's output, if there is one.
func commandError(in, out []byte) error {
	status := prm.Status(prm.OutStatus.Get(out))
	if status == prm.StatusOK {
		return nil
	}
	return &CommandError{prm.OpcodeOf(in), uint16(prm.InOpMod.Get(in)), status, prm.OutSyndrome.Get(out)}
}

// CompletionError describes a completion that has Failed.
func CompletionError(c *prm.CQE) error {
	return fmt.Errorf("request %d of queue %#x failed: %v, vendor syndrome %#x", c.WQECounter.Get(), c.QPN(), c.Syndrome(), c.VendorSyndrome())
}

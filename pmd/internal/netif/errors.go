package netif

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// Capability is a privilege, as setcap spells it.
type Capability string

const (
	NetRaw   Capability = "cap_net_raw"
	NetAdmin Capability = "cap_net_admin"
	BPF      Capability = "cap_bpf"
	IPCLock  Capability = "cap_ipc_lock"
)

// Error says that action failed on an interface, or is nil if err is. If
// permission was refused, it gives the command that grants what is needed.
func Error(name, action string, err error, needs ...Capability) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("interface %.80q: %s: %w", name, action, err)
	if len(needs) == 0 || !errors.Is(err, os.ErrPermission) {
		return err
	}
	names := make([]string, len(needs))
	for i, need := range needs {
		names[i] = string(need)
	}
	list := strings.Join(names, ",")
	program, unknown := os.Executable()
	if unknown != nil {
		program = os.Args[0]
	}
	return fmt.Errorf("%w; this needs %s: run as root, or grant it with sudo setcap %s+ep %q", err, strings.ToUpper(list), list, program)
}

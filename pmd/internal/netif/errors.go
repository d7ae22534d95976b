package netif

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Capability is a privilege, as setcap spells it.
type Capability string

const (
	NetRaw   Capability = "cap_net_raw"
	NetAdmin Capability = "cap_net_admin"
	BPF      Capability = "cap_bpf"
	IPCLock  Capability = "cap_ipc_lock"
)

// Error says that action failed on an interface, or is nil if err is. It adds the
// remedy for a lack of descriptors, or of the privileges that are needed.
func Error(name, action string, err error, needs ...Capability) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("interface %.80q: %s: %w", name, action, err)
	switch {
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%w; raise ulimit -n, or use fewer queues", err)
	case errors.Is(err, unix.ENFILE):
		return fmt.Errorf("%w; raise the sysctl fs.file-max", err)
	}
	if len(needs) == 0 || !errors.Is(err, os.ErrPermission) {
		return err
	}
	names := make([]string, len(needs))
	for i, need := range needs {
		names[i] = string(need)
	}
	list := strings.Join(names, ",")
	if pod.Inside() {
		return fmt.Errorf("%w; this needs %s: %s", err, strings.ToUpper(list), pod.Capabilities(names...))
	}
	program, unknown := os.Executable()
	if unknown != nil {
		program = os.Args[0]
	}
	return fmt.Errorf("%w; this needs %s: run as root, or grant it with sudo setcap %s+ep %s", err, strings.ToUpper(list), list, ShellWord(program))
}

// ShellWord quotes text for a suggested command, so that neither the terminal nor
// the shell acts on it.
func ShellWord(text string) string {
	quoted := strconv.Quote(text)
	if !strings.ContainsAny(quoted, "$`!\\") {
		return quoted
	}
	return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
}

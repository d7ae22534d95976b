package rds

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/rdma"
)

// Status is how an atomic ended.
type Status int32

// The statuses have the kernel's values.
const (
	Success Status = iota
	RemoteError
	Canceled
	Dropped
	OtherError
)

// String returns its name.
func (s Status) String() string {
	names := []string{"success", "remote access error", "canceled", "dropped", "other error"}
	if s < 0 || int(s) >= len(names) {
		return fmt.Sprintf("Status(%d)", int32(s))
	}
	return names[s]
}

// Notification says that an atomic has ended. It is the kernel's rds_rdma_notify.
type Notification struct {
	Token  uint64
	Status Status
}

// ParseNotifications returns those in the control messages from recvmsg, and
// skips other messages.
func ParseNotifications(control []byte) (all []Notification, err error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil {
		return nil, fmt.Errorf("rds: malformed control messages: %w", err)
	}
	for _, m := range messages {
		if m.Header.Level != unix.SOL_RDS || m.Header.Type != cmsgStatus {
			continue
		}
		var n Notification
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &n); err != nil {
			return nil, fmt.Errorf("rds: a notification of %d bytes is short: it takes %d", len(m.Data), binary.Size(n))
		}
		all = append(all, n)
	}
	return all, nil
}

// NotificationOf returns what RDS would say of an [Atomic.Request]'s completion.
// For a flushed request it would say nothing, until it canceled it.
func NotificationOf(c rdma.Completion) Notification {
	n := Notification{Token: c.ID, Status: OtherError}
	switch c.Status {
	case rdma.OK:
		n.Status = Success
	case rdma.RemoteAccess:
		n.Status = RemoteError
	case rdma.Flushed:
		n.Status = Canceled
	}
	return n
}

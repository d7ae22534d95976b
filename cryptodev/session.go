package cryptodev

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// SessionConfig describes a session.
type SessionConfig struct {
	Algorithm Algorithm
	Decrypt   bool
	// Key is not kept, so the caller may clear it once the session is made.
	Key Key
	// Wrapped says that Key is wrapped under the device's key; see [WrapKey].
	Wrapped bool
	// DataUnit is the size of AES-XTS's data units. An operation is a whole
	// number of them, whose tweaks count up from its IV. With 0, each operation
	// is one unit.
	DataUnit int
	// TagSize is the length of AES-GCM's tag; 16 by default.
	TagSize int
}

// Session is a key, loaded into one device for one algorithm and direction. Any
// of that device's queue pairs may use it, at the same time.
type Session struct {
	device     *Device
	capability *Capability
	dataUnit   int
	cipher     Cipher
	closed     atomic.Bool
	// lastUse has each queue's count of operations when the session was closed.
	lastUse []uint64
}

// NewSession loads a key. If the configuration is outside the device's
// capabilities, the error wraps [errors.ErrUnsupported].
func (d *Device) NewSession(config SessionConfig) (*Session, error) {
	if config.Algorithm == AESGCM && config.TagSize == 0 {
		config.TagSize = len(Op{}.Tag)
	}
	s := &Session{device: d, dataUnit: config.DataUnit}
	err := d.life.Control(func() (err error) {
		var offered []Algorithm
		for _, c := range d.capabilities.Algorithms {
			offered = append(offered, c.Algorithm)
		}
		i := slices.Index(offered, config.Algorithm)
		if i < 0 {
			return unsupported(fmt.Sprintf("the device has no engine for %v; it offers %v", config.Algorithm, offered))
		}
		s.capability = &d.capabilities.Algorithms[i]
		if err := s.capability.check(config); err != nil {
			return err
		}
		if s.cipher, err = d.backend.NewCipher(config); err == nil {
			d.sessions[s] = struct{}{}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Cipher returns what the driver's NewCipher made. It is for drivers.
func (s *Session) Cipher() Cipher { return s.cipher }

// Close wipes the session's key. Operations that are enqueued later fail with
// [BadSession]. Those in flight are not disturbed: the key is then wiped once
// everything that was in flight on the device has been dequeued.
func (s *Session) Close() error {
	d := s.device
	err := d.life.Control(func() error {
		s.refuse()
		return d.retire()
	})
	if errors.Is(err, ErrClosed) {
		return nil // closing the device does it
	}
	return err
}

// refuse fails the session's later operations, and lines it up to be retired.
func (s *Session) refuse() {
	if s.closed.Swap(true) {
		return
	}
	// A queue counts its operations before it looks at their sessions, so any
	// that saw this one open is within these counts.
	for _, q := range s.device.life.Queues() {
		s.lastUse = append(s.lastUse, q.Pushed())
	}
	s.device.retiring = append(s.device.retiring, s)
}

// retire destroys the closed sessions that no operation can be using, oldest
// first, and asks a queue that holds up the next to call again.
func (d *Device) retire() (err error) {
	for len(d.retiring) > 0 {
		s := d.retiring[0]
		for i, q := range d.life.Queues() {
			if q.Popped() < s.lastUse[i] {
				d.queues[i].retireAt.Store(s.lastUse[i])
				if q.Popped() < s.lastUse[i] {
					return err
				}
			}
		}
		d.retiring = d.retiring[1:]
		delete(d.sessions, s)
		err = errors.Join(err, s.cipher.Close())
	}
	return err
}

func (d *Device) retireAndLog() { d.life.Tidy("closing a session after its last operation", d.retire) }

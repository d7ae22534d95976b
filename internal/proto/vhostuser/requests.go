package vhostuser

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

const minMTU = 68

// dispatch obeys a request, and takes from it the descriptors that it keeps.
// It stops the rings that the request affects; settle starts them again.
func (s *session) dispatch(m *Message) (reply *Message, err error) {
	switch m.Request {
	case GetFeatures:
		return new(U64(m.Request, uint64(s.config.Features))), nil
	case GetProtocolFeatures:
		return new(U64(m.Request, uint64(s.offeredProtocol()))), nil
	case GetQueueNum:
		return new(U64(m.Request, uint64(s.config.Pairs))), nil
	case GetStatus:
		return new(U64(m.Request, uint64(s.currentStatus()))), nil
	case SetOwner, SetLogFD: // nobody listens to the log's descriptor
		return nil, nil
	case ResetOwner:
		s.reset()
		return nil, nil
	case SetFeatures, SetProtocolFeatures, SetStatus, SetMTU:
		return nil, s.setNumber(*m)
	case SetMemTable:
		return nil, s.setMemory(*m)
	case SetLogBase:
		return s.setLog(*m)
	case SetBackendReqFD:
		return nil, s.setChannel(m)
	case SetVringAddr:
		return nil, s.setAddr(*m)
	case SetVringNum, SetVringBase, SetVringEnable, GetVringBase:
		return s.ringState(*m)
	case SetVringKick, SetVringCall, SetVringErr:
		return nil, s.setFile(m)
	}
	return nil, errors.New("it is not supported")
}

func (s *session) offeredProtocol() Protocol {
	offered := ProtocolMultiQueue | ProtocolReplyAck | ProtocolMTU | ProtocolStatus
	if s.config.Features.Has(FeatureLogAll) {
		offered |= ProtocolLog
	}
	if s.config.Notifier != nil {
		offered |= ProtocolHostNotifier
	}
	return offered
}

func (s *session) currentStatus() virtio.Status {
	if s.broken != nil {
		return s.status | virtio.StatusNeedsReset
	}
	return s.status
}

// reset keeps each ring's base, which QEMU may ask for afterwards.
func (s *session) reset() {
	s.stopAll()
	for i := range s.rings {
		s.rings[i].started, s.rings[i].disabled = false, false
	}
}

func (s *session) setNumber(m Message) error {
	value, err := Decode[uint64](m)
	if err != nil {
		return err
	}
	switch m.Request {
	case SetFeatures:
		if extra := virtio.Features(value) &^ s.config.Features; extra != 0 {
			return fmt.Errorf("features %#x were not offered: restart the guest, or give the back end the options that it had before", extra)
		}
		if s.features != virtio.Features(value) {
			s.stopAll()
			s.features = virtio.Features(value)
		}
	case SetProtocolFeatures:
		if extra := Protocol(value) &^ s.offeredProtocol(); extra != 0 {
			return fmt.Errorf("protocol features %#x were not offered", extra)
		}
		s.protocol = Protocol(value)
	case SetStatus:
		if value > math.MaxUint8 {
			return fmt.Errorf("%#x is not a status", value)
		}
		if s.status = virtio.Status(value); value == 0 {
			s.reset()
		}
	case SetMTU:
		if value < minMTU || value > math.MaxUint16 {
			return fmt.Errorf("an MTU of %d: use %d to %d", value, minMTU, math.MaxUint16)
		}
		s.mtu = int(value)
	}
	return nil
}

func (s *session) setMemory(m Message) error {
	table, err := m.MemTable()
	if err != nil {
		return err
	}
	memory, err := mapMemory(table, m.FDs)
	if err != nil {
		return err
	}
	s.stopAll()
	s.dropMemory()
	s.memory = memory
	return nil
}

func (s *session) setLog(m Message) (*Message, error) {
	if s.protocol&ProtocolLog == 0 {
		return nil, errors.New("logging was not negotiated")
	}
	area, err := Decode[LogArea](m)
	if err := errors.Join(err, m.wantFDs(1)); err != nil {
		return nil, err
	}
	log, err := shm.Map(m.FDs[0], area.Offset, area.Size)
	if err != nil {
		return nil, err
	}
	s.stopAll()
	s.dropLog()
	s.log = log
	return &Message{Request: m.Request}, nil
}

// ring returns the ring that a request names.
func (s *session) ring(index uint32) (*vring, error) {
	if index >= uint32(len(s.rings)) {
		return nil, fmt.Errorf("it uses queue %d, and the back end has only %d: give both the same number of queues", index/2, s.config.Pairs)
	}
	return &s.rings[index], nil
}

func (s *session) setAddr(m Message) error {
	addr, err := Decode[VringAddr](m)
	if err != nil {
		return err
	}
	r, err := s.ring(addr.Index)
	if err != nil {
		return err
	}
	s.stop(int(addr.Index))
	r.addr = &addr
	return nil
}

func (s *session) ringState(m Message) (*Message, error) {
	state, err := Decode[VringState](m)
	if err != nil {
		return nil, err
	}
	r, err := s.ring(state.Index)
	if err != nil || m.Request == SetVringEnable && r.enabled && state.Num != 0 {
		return nil, err
	}
	s.stop(int(state.Index))
	switch m.Request {
	case SetVringNum:
		if state.Num == 0 || state.Num > virtio.MaxRingSize {
			return nil, fmt.Errorf("a ring of %d descriptors: use 1 to %d", state.Num, virtio.MaxRingSize)
		}
		r.size = int(state.Num)
	case SetVringBase:
		r.base = uint16(state.Num)
	case SetVringEnable:
		r.enabled, r.disabled = state.Num != 0, state.Num == 0
	case GetVringBase:
		r.started, r.disabled, state.Num = false, false, uint32(r.base)
		if s.features.Has(virtio.RingPacked) {
			state.Num |= state.Num << 16 // the used position, which has caught up
		}
		return new(New(m.Request, state)), nil
	}
	return nil, nil
}

func (s *session) setFile(m *Message) error {
	index, fd, err := m.VringFile()
	if err != nil {
		return err
	}
	r, err := s.ring(uint32(index))
	if err != nil {
		return err
	}
	if fd >= 0 {
		if m.Request != SetVringKick && eventfd.FD(fd).Foreign() { // nothing could free a write to it
			return errors.New("its descriptor is not an eventfd")
		}
		if err := unix.SetNonblock(fd, true); err != nil {
			return err
		}
	}
	m.FDs = nil
	s.stop(index)
	switch m.Request {
	case SetVringKick:
		replace(&r.kick, fd)
		r.started = true
	case SetVringCall:
		s.replaceGuarded(&r.call, fd)
	case SetVringErr:
		s.replaceGuarded(&r.fault, fd)
	}
	return nil
}

package main

import "github.com/gopmd/gopmd/barrier"

// Each function here tempts the compiler to drop, merge or move an access. Those named plain have
// no barrier, and show that it takes the bait.

type shared struct {
	slot, index uint32
	head, tail  uint16
	_           uint32
	count       uint64
}

func plainOverwrite(s *shared) { s.index = 1; s.index = 2 }
func plainAdjacent(s *shared)  { s.slot = 1; s.index = 2 }

func plainReread(s *shared) bool { a := s.tail; return a == s.tail }

func overwrite16(s *shared) {
	s.tail = 1
	barrier.StoreRelease16(&s.tail, 2)
	s.tail = 3
}

func overwrite32(s *shared) {
	s.index = 1
	barrier.StoreRelease32(&s.index, 2)
	s.index = 3
}

func overwrite64(s *shared) {
	s.count = 1
	barrier.StoreRelease64(&s.count, 2)
	s.count = 3
}

func adjacent16(s *shared) { barrier.StoreRelease16(&s.head, 1); barrier.StoreRelease16(&s.tail, 2) }
func adjacent32(s *shared) { s.slot = 1; barrier.StoreRelease32(&s.index, 2) }

func storeFence(s *shared)  { s.slot = 1; barrier.Store(); s.index = 2 }
func deviceFence(s *shared) { s.slot = 1; barrier.ToDevice(); s.index = 2 }

func loadFence(s *shared) bool { a := s.tail; barrier.Load(); return a == s.tail }

func reread16(s *shared) bool {
	a := s.tail
	return a == barrier.LoadAcquire16(&s.tail)
}

func acquireThenRead(s *shared) uint32 {
	before := s.slot
	tail := barrier.LoadAcquire16(&s.tail)
	return s.slot ^ before ^ uint32(tail)
}

// The slot's value is needed on one branch only, but must be read before the slot is given back.
func readThenRelease(s *shared, wanted bool) uint32 {
	slot := s.slot
	barrier.StoreRelease32(&s.index, 2)
	if wanted {
		return slot
	}
	return 0
}

func spin16(s *shared) {
	for barrier.LoadAcquire16(&s.tail) == 0 {
	}
}

func publishForever(s *shared) {
	for {
		barrier.StoreRelease32(&s.index, 2)
	}
}

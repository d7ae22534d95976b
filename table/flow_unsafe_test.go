package table

import (
	"testing"
	"unsafe"
)

func TestFlowsIgnorePadding(t *testing.T) {
	type padded struct {
		small uint8
		large [2]uint32 // an array, so that keys are copied whole
	}
	keys := []padded{{1, [2]uint32{2}}, {1, [2]uint32{2}}}
	*(*byte)(unsafe.Add(unsafe.Pointer(&keys[1]), 1)) = 0xff
	flows := newTestFlows[padded, int](t, FlowConfig{})
	mustInsertFlow(t, flows, keys[0], 7, 0)
	values := make([]*int, 2)
	if flows.LookupBurst(keys, values, 0); values[1] == nil || flows.Lookup(keys[1], 0) == nil {
		t.Error("a key with other padding was not found")
	}
}

package mlx5model

// Traffic is what the Ethernet queues would have put on a PCIe link, in both directions.
// docs/mlx5-model.md has the rule.
type Traffic struct{ Bytes, Transactions uint64 }

const (
	// A packet's framing, header and CRC, with 64-bit addresses.
	requestOverhead, completionOverhead = 24, 20
	maxPayload, maxReadRequest          = 256, 512

	doorbellSize, counterSize = 8, 4
	// descriptorLine is how much of a receive ring is fetched at once.
	descriptorLine = 64
)

func (t *Traffic) add(packets, overhead, payload int) {
	t.Transactions += uint64(packets)
	t.Bytes += uint64(packets*overhead + alignUp(payload, 4))
}

func (t *Traffic) write(n int) { t.add(alignUp(n, maxPayload)/maxPayload, requestOverhead, n) }

func (t *Traffic) read(n int) {
	t.add(alignUp(n, maxReadRequest)/maxReadRequest, requestOverhead, 0)
	t.add(alignUp(n, maxPayload)/maxPayload, completionOverhead, n)
}

// Usage counts what drivers have had the adapter do.
type Usage struct {
	PCIe Traffic
	// Of received frames: those in compressed completions, in strides, and merged by LRO.
	Compressed, Strided, Merged uint64
	// Of sent frames: those with an inner checksum, and among them those cut by TSO and
	// those whose request said where the headers are.
	Tunnelled, TunnelCut, ByOffsets uint64
}

// Usage returns the counts since the model was made.
func (m *Model) Usage() (u Usage) {
	m.do(func() { u = m.usage })
	return u
}

// UsageInside is Usage for a caller that is inside Bus.Do.
func (m *Model) UsageInside() Usage { return m.usage }

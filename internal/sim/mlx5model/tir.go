package mlx5model

import (
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const logMaxRQTSize = 11

// More values of prm.TircHashFunction.
const hashNone, hashXOR8 = 0, 1

// Bits of prm.CQE.RSSHashType.
const hashedIPv4, hashedIPv6, hashedTCP, hashedUDP = 1 << 2, 2 << 2, 1 << 6, 2 << 6

// receiver is an object that an RQT may list.
type receiver interface {
	resource
	deliver(m *Model, f *frame)
}

// rqtMembers gives the kind of receiver for each list_q_type.
var rqtMembers = map[uint32]Kind{0: RQ}

// rqt is a table of receive queues.
type rqt struct {
	object
	members []receiver
}

// tir takes frames from flow entries to one queue, or to a table of them.
type tir struct {
	object
	direct *rq
	table  *rqt
}

func init() {
	size := prm.CreateSQIn.Size
	addCommands(map[prm.Opcode]command{
		prm.OpCreateRQT:  {run: (*call).createRQT, in: size},
		prm.OpModifyRQT:  {run: (*call).modifyRQT, in: size},
		prm.OpQueryRQT:   querier(RQT, ethContext),
		prm.OpDestroyRQT: destroyer(RQT),
		prm.OpCreateTIR:  {run: (*call).createTIR, in: size},
		prm.OpModifyTIR:  {run: (*call).modifyTIR, in: size},
		prm.OpQueryTIR:   querier(TIR, ethContext),
		prm.OpDestroyTIR: destroyer(TIR),
	})
}

// members returns the command's list, for a table that has the context rqtc.
func (c *call) members(rqtc []byte) (members []receiver) {
	given := c.in[ethContext.Offset:]
	n, room := prm.RqtcActualSize.Get(given), prm.RqtcMaxSize.Get(rqtc)
	kind, known := rqtMembers[prm.RqtcListType.Get(rqtc)]
	require(known, "list_q_type %d is not offered", prm.RqtcListType.Get(rqtc))
	require(n > 0 && n <= room && room <= 1<<logMaxRQTSize, "an RQT cannot have %d of %d entries", n, room)
	require(kind != RQ || bits.OnesCount32(n) == 1, "an RQT's size of %d is not a power of two", n)
	for entry := range slices.Chunk(list(given[prm.Rqtc.Size:], uint64(n), 4), 4) {
		members = append(members, use[receiver](c, kind, be.Uint32(entry)&counterMask))
	}
	return members
}

func (c *call) createRQT() {
	rqtc := ethContext.In(c.in)
	c.add(RQT, &rqt{members: c.members(rqtc)}, rqtc)
}

func (c *call) modifyRQT() {
	const modifyList = 1
	t := find[*rqt](c, RQT, c.number())
	if prm.ModifySQMask.Get(c.in)&modifyList != 0 {
		t.members = c.members(t.context)
		t.refer(c.uses)
		copyFields(t.context, ethContext.In(c.in), prm.RqtcActualSize)
	}
}

func (c *call) createTIR() {
	tirc, t := ethContext.In(c.in), new(tir)
	if domain := prm.TircTransportDomain.Get(tirc); domain != 0 { // DPDK's TIR for dropped frames has none
		use[*object](c, TransportDomain, domain)
	}
	require(prm.TircDispatch.Get(tirc) <= 1 && prm.TircHashFunction.Get(tirc) <= prm.HashToeplitz, "unknown disp_type or rx_hash_fn")
	if prm.TircDispatch.Get(tirc) == 0 {
		t.direct = use[*rq](c, RQ, prm.TircRQN.Get(tirc))
	} else {
		t.table = use[*rqt](c, RQT, prm.TircTable.Get(tirc))
	}
	c.add(TIR, t, tirc)
}

func (c *call) modifyTIR() {
	const modifyHash = 1 << 2
	t, given := find[*tir](c, TIR, c.number()), ethContext.In(c.in)
	if prm.ModifySQMask.Get(c.in)&modifyHash != 0 {
		require(prm.TircHashFunction.Get(given) <= prm.HashToeplitz, "unknown rx_hash_fn")
		copyFields(t.context, given, prm.TircHashFunction, prm.TircSymmetric.Field())
		copy(prm.TircKey.In(t.context), prm.TircKey.In(given))
		copy(prm.TircOuterFields.In(t.context), prm.TircOuterFields.In(given))
	}
}

func (t *tir) deliver(m *Model, f *frame) {
	if f.hash, f.hashType, f.mergeLimit = 0, 0, t.mergeLimit(f); t.direct != nil {
		t.direct.deliver(m, f)
		return
	}
	var room [36]byte
	switch input := t.hashInput(room[:0], f); prm.TircHashFunction.Get(t.context) {
	case prm.HashToeplitz:
		f.hash = toeplitz(prm.TircKey.In(t.context), input)
	case hashXOR8:
		var sum byte
		for _, b := range input {
			sum ^= b
		}
		f.hash = uint32(bits.Reverse8(sum))
	case hashNone:
		f.hashType = 0
	}
	t.table.members[f.hash%uint32(len(t.table.members))].deliver(m, f)
}

// hashInput appends the selected fields that a frame has, and sets its hashType.
func (t *tir) hashInput(input []byte, f *frame) []byte {
	selector := prm.TircOuterFields.In(t.context)
	fields, symmetric := prm.HashSelectFields.Get(selector), prm.TircSymmetric.Get(t.context)
	version, l3, protocol, l4 := 4, uint8(hashedIPv4), packet.Protocol(protocolTCP), uint8(hashedTCP)
	if prm.HashSelectIPv6.Get(selector) {
		version, l3 = 6, hashedIPv6
	}
	if prm.HashSelectUDP.Get(selector) {
		protocol, l4 = protocolUDP, hashedUDP
	}
	if f.version != version {
		return input
	}
	if pair := fields & (prm.HashSourceIP | prm.HashDestIP); pair != 0 {
		input, f.hashType = appendPair(input, f.source, f.destination, pair, symmetric), l3
	}
	if pair := fields & (prm.HashSourcePort | prm.HashDestPort); pair != 0 && f.protocol == protocol && f.transport != nil {
		input, f.hashType = appendPair(input, f.transport[:2], f.transport[2:4], pair>>2, symmetric), f.hashType|l4
	}
	return input
}

// appendPair appends a source, a destination or both. The symmetric form is the
// one that Linux's ethtool calls symmetric-or-xor.
func appendPair(input, source, destination []byte, which uint32, symmetric bool) []byte {
	at := len(input)
	if which&prm.HashSourceIP != 0 {
		input = append(input, source...)
	}
	if which&prm.HashDestIP != 0 {
		input = append(input, destination...)
	}
	if symmetric && which == prm.HashSourceIP|prm.HashDestIP {
		for i := range source {
			input[at+i], input[at+len(source)+i] = source[i]|destination[i], source[i]^destination[i]
		}
	}
	return input
}

// toeplitz hashes up to 36 bytes with a key of 40.
func toeplitz(key, input []byte) (hash uint32) {
	for i, b := range input {
		window := uint64(be.Uint32(key[i:]))<<8 | uint64(key[i+4])
		for ; b != 0; b &= b - 1 {
			hash ^= uint32(window >> (bits.TrailingZeros8(b) + 1))
		}
	}
	return hash
}

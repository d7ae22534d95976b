package mlx5model

import (
	"crypto/cipher"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// badTag is the model's own syndrome. The real engine's is not published.
const badTag = 1

func init() {
	addRequest(QP, prm.WQESendEnable, anyOpmod, (*Model).sendEnable)
	addRequest(QP, prm.WQEMMO, prm.OpmodCrypto, (*Model).gcmJob)
}

// sendEnable stands in for the doorbell of a queue pair that follows this one.
func (m *Model) sendEnable(r *request) error {
	if !prm.QpcCdMaster.Get(r.queue.owner.context) || len(r.body) != prm.SegmentSize || !fenced(r) {
		return fail(prm.SyndromeLocalOperation, "SEND_EN needs cd_master, two segments, and a fence after the UMRs")
	}
	seg := prm.View[prm.EnableSeg](r.body)
	follower := lookUp[*qp](m, QP, seg.QPN.Get())
	if follower == nil || follower.send == nil || !follower.send.follows {
		return fail(prm.SyndromeLocalOperation, "QP %#x does not exist, or lacks cd_slave_send", seg.QPN.Get())
	}
	if follower.send.state != stopped {
		follower.send.producer = uint16(seg.Limit.Get())
	}
	return nil
}

func (m *Model) gcmJob(r *request) error {
	kind, caps, pd := r.ctrl.Immediate.Get(), m.caps.Page(prm.CapTypeCrypto), r.queue.pd
	if !lookUp[*qp](m, QP, r.queue.owner.id).mmo || len(r.body) != 3*prm.SegmentSize || kind != prm.GCMEncrypt && kind != prm.GCMDecrypt {
		return fail(prm.SyndromeLocalOperation, "a crypto job needs an MMO queue pair, four segments, and to be AES-GCM")
	}
	segments := prm.Array[prm.DataSeg](r.body)
	pointer, output := &segments[0], &segments[2]
	key, err := m.findDEK(r, pointer.ByteCount.Get(), prm.KeyPurposeGCM)
	if err != nil {
		return err
	}
	var memory [prm.BlockSize]byte
	if err := m.copyKey(pointer.Key.Get(), pointer.Addr.Get(), memory[:], localRead(pd)); err != nil {
		return err
	}
	limit := 1 << min(prm.CryptoCapLogMMOMaxSize.Get(caps), 26)
	in, err := m.gather(m.scratch.frame[:0], r.body[prm.SegmentSize:][:prm.SegmentSize], pd, limit)
	if err != nil {
		return err
	}
	m.scratch.frame = in
	opaque := prm.View[prm.GCMOpaque](memory[:])
	out, authentic, err := key.gcm(caps, opaque, in, m.scratch.cut[:0], kind == prm.GCMDecrypt)
	if err != nil {
		return err
	}
	if m.scratch.cut = out; uint32(len(out)) != output.ByteCount.Get() || len(out) == 0 {
		return fail(prm.SyndromeLocalLength, "the output has %d bytes, and its segment %d", len(out), output.ByteCount.Get())
	}
	if err := m.copyKey(output.Key.Get(), output.Addr.Get(), out, localWrite(pd)); err != nil || authentic {
		return err
	}
	opaque.Syndrome.Set(badTag)
	if err := m.copyKey(pointer.Key.Get(), pointer.Addr.Get(), opaque.Syndrome[:], localWrite(pd)); err != nil {
		return err
	}
	return failure{syndrome: prm.SyndromeLocalOperation}
}

// gcm returns the AAD, the text and any tag, in room. As an engine that streams
// would, it returns plaintext even if the tag then turns out wrong.
func (k *dek) gcm(caps []byte, o *prm.GCMOpaque, in, room []byte, decrypt bool) (out []byte, authentic bool, err error) {
	tagSize := int(o.TagSize.Get())
	if (tagSize != 12 || !prm.CryptoCapGCMTag96.Get(caps)) && (tagSize != 16 || !prm.CryptoCapGCMTag128.Get(caps)) {
		return nil, false, fail(prm.SyndromeLocalOperation, "a tag of %d bytes is not offered", tagSize)
	}
	end := len(in)
	if decrypt {
		end -= tagSize
	}
	if int64(o.AADSize.Get()) > int64(end) {
		return nil, false, fail(prm.SyndromeLocalLength, "the input is shorter than its AAD and tag")
	}
	if k.aead == nil || k.aead.Overhead() != tagSize {
		if k.aead, err = cipher.NewGCMWithTagSize(k.data, tagSize); err != nil {
			return nil, false, err
		}
	}
	aad, rest := in[:o.AADSize.Get()], in[o.AADSize.Get():]
	// Counter mode is its own inverse, so sealing gives the text either way.
	out = k.aead.Seal(append(room, aad...), o.IV[:], in[len(aad):end], aad)
	if !decrypt {
		return out, true, nil
	}
	_, err = k.aead.Open(rest[:0], o.IV[:], rest, aad)
	return out[:end], err == nil, nil
}

package mlx5model

import (
	"bytes"
	"crypto/subtle"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// maxCryptoJob bounds what the model holds of one request.
const maxCryptoJob = 64 << 20

func init() { addRequest(QP, prm.WQERDMAWrite, 0, (*Model).writeToCryptoKey) }

func fenced(r *request) bool { return r.ctrl.Flags&(prm.CtrlSmallFence|prm.CtrlFence) != 0 }

// writeToCryptoKey is an RDMA write, over forced loopback, to a key with a BSF.
// Any other write is left to the transport, if the model has one.
func (m *Model) writeToCryptoKey(r *request) error {
	if len(r.body) >= prm.SegmentSize {
		remote := prm.View[prm.RemoteSeg](r.body)
		if k := lookUp[*mkey](m, Mkey, remote.Key.Get()>>8); k != nil && prm.MkcCryptoEnable.Get(k.context) != 0 {
			return m.writeXTS(r, k, remote)
		}
	}
	if transport := requestHandlers[requestKey{QP, prm.WQERDMAWrite, anyOpmod}]; transport != nil {
		return transport(m, r)
	}
	return fail(prm.SyndromeRemoteAccess, "the key that is written to does not exist, or lacks crypto_en")
}

func (m *Model) writeXTS(r *request, k *mkey, remote *prm.RemoteSeg) error {
	qpc := r.queue.owner.context
	peer := lookUp[*qp](m, QP, prm.QpcRemoteQPN.Get(qpc))
	switch {
	case !prm.PathForceLoopback.Get(prm.QpcPath.In(qpc)) || peer == nil || peer.state() != prm.QPStateRTS && peer.state() != prm.QPStateRTR:
		return fail(prm.SyndromeRetryExceeded, "the queue pair is not looped back to one that is ready")
	case !prm.QpcRemoteWrite.Get(peer.context):
		return fail(prm.SyndromeRemoteAccess, "the peer does not allow remote writes")
	case !fenced(r):
		return fail(prm.SyndromeRemoteAccess, "without a fence the write may overtake its key's UMR")
	case !prm.MkcBSFEnable.Get(k.context) || len(k.bsf) != prm.BlockSize:
		return fail(prm.SyndromeRemoteAccess, "the key has no BSF")
	case remote.Addr.Get() != prm.MkcStartAddr.Get(k.context):
		return fail(prm.SyndromeRemoteAccess, "the model takes only writes to the start of a crypto key")
	}
	data, err := m.gather(m.scratch.frame[:0], r.body[prm.SegmentSize:], r.queue.pd, maxCryptoJob)
	if err != nil {
		return err
	}
	m.scratch.frame = data
	if err := m.applyBSF(r, prm.View[prm.CryptoBSF](k.bsf), data); err != nil {
		return err
	}
	write := access{pd: prm.QpcPD.Get(peer.context), direction: sim.Write, remote: true}
	if err := m.copyKey(remote.Key.Get(), remote.Addr.Get(), data, write); err != nil {
		return fail(prm.SyndromeRemoteAccess, "%v", err)
	}
	return nil
}

func (m *Model) applyBSF(r *request, bsf *prm.CryptoBSF, data []byte) error {
	key, err := m.findDEK(r, bsf.DEK.Get(), prm.KeyPurposeXTS)
	if err != nil {
		return err
	}
	units, code := prm.DataUnits(), int(bsf.DataUnit[0])
	if code < 1 || code > len(units) {
		return fail(prm.SyndromeRemoteOperation, "unknown data unit %d", code)
	}
	unit, kind, multi := units[code-1], bsf.Kind.Get(), prm.CapAESXTSMultiBlockBETweak.Get(m.caps.general())
	switch {
	case kind != prm.BSFEncrypt && kind != prm.BSFDecrypt:
		return fail(prm.SyndromeRemoteOperation, "the BSF starts with %#x", kind)
	case key.tag != nil && !bytes.Equal(key.tag, bsf.KeyTag[:]):
		return fail(prm.SyndromeRemoteOperation, "the key tag is not the DEK's")
	case len(data) == 0 || len(data)%unit != 0 || !multi && len(data) != unit || uint64(len(data)) > uint64(bsf.RawDataSize.Get()):
		return fail(prm.SyndromeRemoteOperation, "%d bytes do not suit a data unit of %d and a raw size of %d", len(data), unit, bsf.RawDataSize.Get())
	}
	number := bsf.Tweak
	if multi {
		slices.Reverse(number[:])
	}
	for piece := range slices.Chunk(data, unit) {
		key.xts(piece, number, kind == prm.BSFDecrypt)
		for i := range number {
			if number[i]++; number[i] != 0 {
				break
			}
		}
	}
	return nil
}

// xts transforms one data unit, byte by byte as IEEE 1619 words it. It shares no
// code with the software driver, so that each checks the other.
func (k *dek) xts(data []byte, tweak [16]byte, decrypt bool) {
	crypt := k.data.Encrypt
	if decrypt {
		crypt = k.data.Decrypt
	}
	block := func(b []byte, t *[16]byte) {
		subtle.XORBytes(b, b[:16], t[:])
		crypt(b, b)
		subtle.XORBytes(b, b[:16], t[:])
	}
	k.tweak.Encrypt(tweak[:], tweak[:])
	for ; len(data) >= 32 || len(data) == 16; data, tweak = data[16:], timesAlpha(tweak) {
		block(data, &tweak)
	}
	if len(data) == 0 {
		return
	}
	last := timesAlpha(tweak)
	if decrypt {
		tweak, last = last, tweak
	}
	block(data, &tweak)
	for i := range data[16:] {
		data[i], data[16+i] = data[16+i], data[i]
	}
	block(data, &last)
}

func timesAlpha(t [16]byte) [16]byte {
	carry := t[15] >> 7 * 0x87
	for i, b := range t {
		t[i], carry = b<<1^carry, b>>7
	}
	return t
}

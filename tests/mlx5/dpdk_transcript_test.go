package mlx5_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// transcript is what one driver asked of the adapter, without order or counts. Commands,
// keys and requests are grouped by their part in the job, such as "INIT2RTR_QP(mmo)".
type transcript struct {
	values     map[string]map[string]map[string]bool // by group, and then by field
	complaints []string
	queues     map[uint32]string // what each is for
}

// Two drivers have their own numbers and addresses, so of those it only counts whether they are set.
var ownNumber = regexp.MustCompile(`(^|\.)(uid|pd|[a-z]*qn(_snd|_rcv)?|qpn|remote_qpn|uar_page|c_eqn_or_apu_element|.*_id|obj_id|.*addr|.*mkey(_va)?|.*umem_offset|` +
	`tisn_or_qpn|event_qpn_or_msix|transport_domain|indirect_table|tis_num_0|rmpn)$`)

func (s *transcript) note(group, field string, value uint64) {
	if s.values[group] == nil {
		s.values[group] = map[string]map[string]bool{}
	}
	if s.values[group][field] == nil {
		s.values[group][field] = map[string]bool{}
	}
	if field == "mkey_7_0" { // the low byte of a key's number
		return
	}
	text := fmt.Sprintf("%#x", value)
	if value == 0 {
		text = "0"
	} else if ownNumber.MatchString(field) {
		text = "set"
	}
	s.values[group][field][text] = true
}

// field returns the values that a field took.
func (s *transcript) field(group, name string) string {
	if len(s.values[group][name]) == 0 {
		return "0"
	}
	return strings.Join(slices.Sorted(maps.Keys(s.values[group][name])), ",")
}

// layouts has the byte offsets of the layouts that make up a command.
type layouts map[string]int

// describe notes every bit of b: under its field's name, or else by its word's offset.
func (s *transcript) describe(group string, b []byte, at layouts) {
	rest := slices.Clone(b)
	for _, d := range prm.Declarations() {
		start, ok := at[d.Layout]
		if first := 8*start + d.Offset; ok && d.Field != "" && d.Width > 0 && d.Width <= 64 && first+d.Width <= 8*len(b) {
			var value uint64
			for bit := first; bit < first+d.Width; bit++ {
				value = value<<1 | uint64(b[bit/8]>>(7-bit%8)&1)
				rest[bit/8] &^= 0x80 >> (bit % 8)
			}
			s.note(group, d.Field, value)
		}
	}
	for i := 0; i+4 <= len(rest); i += 4 {
		s.note(group, fmt.Sprintf("word@%#x", i), uint64(binary.BigEndian.Uint32(rest[i:])))
	}
}

func qpLayouts(command string) layouts {
	at := prm.CreateQPContext.Offset
	return layouts{command: 0, "qpc": at, "ads": at + prm.QpcPath.Offset, "qpc_extension": prm.CreateQPIn.Size}
}

func queueRole(in []byte) string {
	switch qpc := prm.CreateQPContext.In(in); {
	case prm.CreateQPExtended.Get(in):
		return "(mmo)"
	case !prm.QpcNoSQ.Get(qpc):
		return "(sender)"
	case prm.QpcRQType.Get(qpc) == prm.RQTypeNone:
		return "(firmware's)"
	}
	return "(receiver)"
}

func keyRole(mkc []byte) string {
	if prm.MkcAccessMode.Get(mkc) == prm.AccessModeMTT {
		return "(direct)"
	}
	return fmt.Sprintf("(mode %d)", prm.MkcAccessMode.Get(mkc))
}

var objectLayouts = map[uint32]string{
	prm.ObjectDEK: "dek", prm.ObjectCryptoLogin: "crypto_login", prm.ObjectVirtq: "virtio_net_q", prm.ObjectVirtqCounters: "virtio_q_counters",
}

// command leaves out the lists of pages, keys and queues that end some commands.
func (s *transcript) command(c mlx5model.Command) {
	in, group, number := slices.Clone(c.In), c.Opcode.String(), prm.InNumber.Get(c.In)
	var at layouts
	switch c.Opcode {
	case prm.OpCreateMkey:
		group += keyRole(prm.CreateMkeyContext.In(in))
		in, at = in[:prm.CreateMkeyIn.Size], layouts{"create_mkey_in": 0, "mkc": prm.CreateMkeyContext.Offset}
	case prm.OpCreateCQ:
		in, at = in[:prm.CreateCQIn.Size], layouts{"create_cq_in": 0, "cqc": prm.CreateCQContext.Offset}
	case prm.OpCreateQP:
		s.queues[prm.OutNumber.Get(c.Out)] = queueRole(in)
		group, at = group+queueRole(in), qpLayouts("create_qp_in")
	case prm.OpResetToInitQP, prm.OpInitToRTRQP, prm.OpRTRToRTSQP:
		group, at = group+s.queues[number], qpLayouts("rst2init_qp_in")
		prm.InNumber.Set(in, 0)
	case prm.OpCreateGeneralObject, prm.OpModifyGeneralObject:
		name, body := objectLayouts[prm.GeneralType.Get(in)], prm.GeneralIn.Size
		at = layouts{"general_obj_in_cmd_hdr": 0, name: body}
		if name == "virtio_net_q" {
			at["virtio_q"] = body + prm.NetQContext.Offset
			name += fmt.Sprintf(" %#x", prm.NetQModify.Get(in[body:]))
		}
		group += "(" + name + ")"
	case prm.OpSetRegexParams:
		at = layouts{"set_regexp_params_in": 0}
	case prm.OpCreateTIS:
		at = layouts{"tisc": prm.CreateTISContext.Offset}
	case prm.OpCreateRQT, prm.OpModifyRQT:
		in, at = in[:prm.CreateRQTIn.Size], layouts{"rqtc": prm.CreateRQTContext.Offset}
		prm.InNumber.Set(in, 0)
	case prm.OpCreateTIR:
		tirc := prm.CreateTIRContext.Offset
		clear(prm.TircKey.In(in[tirc:])[4:]) // its start tells which it is
		at = layouts{"tirc": tirc}
	case prm.OpCreateSQ, prm.OpModifySQ:
		sqc := prm.CreateSQContext.Offset
		s.queues[prm.OutNumber.Get(c.Out)] = "(eth)"
		in, at = in[:prm.CreateSQIn.Size], layouts{"sqc": sqc, "wq": sqc + prm.SqcWQ.Offset}
		prm.InNumber.Set(in, 0)
	case prm.OpCreateRQ, prm.OpModifyRQ:
		rqc := prm.CreateRQContext.Offset
		in, at = in[:prm.CreateRQIn.Size], layouts{"rqc": rqc, "wq": rqc + prm.RqcWQ.Offset}
		prm.InNumber.Set(in, 0)
	default:
		if !harmless.MatchString(group) {
			s.note(group, "sent", 1)
		}
		return
	}
	prm.InUID.Set(in, 0)
	s.describe(group, in, at)
}

// harmless are the commands that only look, or undo another.
var harmless = regexp.MustCompile(`^(QUERY|DESTROY|DEALLOC)_|^2RST`)

// request ignores the kernel's queues.
func (s *transcript) request(wqe []byte) {
	ctrl, body := prm.View[prm.CtrlSeg](wqe), wqe[prm.SegmentSize:]
	role, known := s.queues[ctrl.QPN()]
	if !known {
		return
	}
	group := fmt.Sprintf("request %#x/%d%s", uint8(ctrl.Opcode()), ctrl.Opmod(), role)
	s.note(group, "flags", uint64(ctrl.Flags))
	s.note(group, "segments", uint64(ctrl.Segments()))
	switch ctrl.Opcode() {
	case prm.WQEUMR:
		const mkcAt, listAt = 48, 112
		umr := prm.View[prm.UMRSeg](body)
		s.note(group, "umr_flags", uint64(umr.Flags))
		s.note(group, "entries", uint64(umr.KLMOctowords.Get()))
		s.note(group, "mask", umr.Mask.Get())
		s.describe(group+" key", body[mkcAt:listAt], layouts{"mkc": 0})
		if umr.Flags&prm.UMRInline == 0 {
			s.note(group, "list_byte_count", uint64(prm.View[prm.DataSeg](body[listAt:]).ByteCount.Get()))
		} else if size := int(umr.BSFOctowords.Get()) * prm.SegmentSize; size > 0 {
			bsf := body[len(body)-size:]
			prm.View[prm.CryptoBSF](bsf).DEK.Set(0)
			s.describe(group+" BSF", bsf, nil)
		}
	case prm.WQEMMO:
		segments := prm.Array[prm.DataSeg](body)
		s.note(group, "control", uint64(ctrl.Immediate.Get()))
		if ctrl.Opmod() == prm.OpmodRegex {
			s.note(group, "more_control", uint64(segments[0].ByteCount.Get()))
		}
		s.note(group, "input_bytes", uint64(segments[1].ByteCount.Get()))
		s.note(group, "output_bytes", uint64(segments[2].ByteCount.Get()))
	case prm.WQERDMAWrite:
		s.note(group, "remote_offset", prm.View[prm.RemoteSeg](body).Addr.Get())
	case prm.WQESend, prm.WQEEnhancedMPSW:
		s.describe(group, body[:prm.SegmentSize], nil)
	}
}

// recorder makes transcripts of what users ask of some models.
type recorder struct {
	models  []*mlx5model.Model
	current *transcript
	keys    map[string]bool // the contexts of those from before the job

	mu       sync.Mutex
	requests [][]byte
}

func newRecorder(models ...*mlx5model.Model) *recorder {
	r := &recorder{models: models}
	for _, m := range models {
		m.WatchRequests(func(wqe []byte) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.requests = append(r.requests, slices.Clone(wqe))
		})
	}
	return r
}

func (r *recorder) begin() {
	r.current = &transcript{values: map[string]map[string]map[string]bool{}, queues: map[uint32]string{}}
	r.keys = map[string]bool{}
	for _, m := range r.models {
		m.Trace()
		for _, key := range m.Objects(mlx5model.Mkey) {
			r.keys[string(key.Context)] = true
		}
	}
}

// noteKeys takes the rights and ordering of the direct keys, which Linux makes for users.
func (r *recorder) noteKeys() {
	for _, m := range r.models {
		for _, key := range m.Objects(mlx5model.Mkey) {
			if mkc := key.Context; !r.keys[string(mkc)] && !prm.MkcFree.Get(mkc) && prm.MkcAccessMode.Get(mkc) == prm.AccessModeMTT {
				group := "direct keys(strict)"
				if prm.MkcRelaxedOrderingWrite.Get(mkc) {
					group = "direct keys(relaxed)"
				}
				for name, flag := range map[string]prm.Flag{
					"lr": prm.MkcLocalRead, "lw": prm.MkcLocalWrite, "rr": prm.MkcRemoteRead, "rw": prm.MkcRemoteWrite, "a": prm.MkcAtomic,
					"relaxed_ordering_read": prm.MkcRelaxedOrderingRead,
				} {
					r.current.note(group, name, uint64(flag.Field().Get(mkc)))
				}
			}
		}
	}
}

func (r *recorder) end() *transcript {
	s := r.current
	for _, m := range r.models {
		s.complaints = append(s.complaints, m.Errors()...)
		for _, c := range m.Trace() {
			switch {
			case prm.InUID.Get(c.In) == 0:
			case c.Failed():
				s.complaints = append(s.complaints, c.String())
			default:
				s.command(c)
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, wqe := range r.requests {
		s.request(wqe)
	}
	r.requests = nil
	return s
}

// differences returns a line for each group that only one side has, and for each field that differs.
func differences(theirs, ours *transcript) (lines []string) {
	for group := range ours.values {
		if theirs.values[group] == nil {
			lines = append(lines, group+": only gopmd")
		}
	}
	for group, fields := range theirs.values {
		if ours.values[group] == nil {
			lines = append(lines, group+": only DPDK")
			continue
		}
		all := maps.Clone(fields)
		maps.Copy(all, ours.values[group])
		for name := range all {
			if a, b := theirs.field(group, name), ours.field(group, name); a != b {
				lines = append(lines, fmt.Sprintf("%s %s: DPDK %s, gopmd %s", group, name, a, b))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

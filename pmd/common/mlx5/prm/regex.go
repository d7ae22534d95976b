package prm

// OpSetRegexParams programs a regex engine. Only DPDK's header has it.
const OpSetRegexParams Opcode = 0xb04

func init() { opcodeNames[OpSetRegexParams] = "SET_REGEX_PARAMS" }

// What a UMR may not do. With either set, a job's input must be in one piece.
var (
	CapUMRModifyEntitySizeDisabled = Cap.flag("umr_modify_entity_size_disabled", 0x207)
	CapUMRIndirectMkeyDisabled     = Cap.flag("umr_indirect_mkey_disabled", 0x209)
)

// The command's input, which names a compiled database (a ROF) under a memory key.
var (
	SetRegexIn = layoutFrom(DPDK, "set_regexp_params_in", 0x200)

	SetRegexEngine    = SetRegexIn.field("engine_id", 0x58, 8)
	SetRegexSelectROF = SetRegexIn.flag("field_select.rof_mkey", 0x7d)
	SetRegexROFKey    = SetRegexIn.field("regexp_params.rof_mkey", 0x100, 32)
	SetRegexROFSize   = SetRegexIn.field("regexp_params.rof_size", 0x120, 32)
	SetRegexROFAddr   = SetRegexIn.field64("regexp_params.rof_mkey_va", 0x140)
)

// A job is a WQEMMO with OpmodRegex and four segments: control, and a DataSeg each
// for its metadata, input and output. The limits are those of DPDK's mlx5_rxp.h.
const (
	OpmodRegex = 4

	RegexMaxLength   = 16384
	RegexMaxMatches  = 254
	RegexMaxDatabase = 1 << 27

	RegexMetadataSize = 64
	RegexResponseAt   = 32 // within the metadata
	RegexOutputSize   = 2048
)

// A job's control. Its first word is the control segment's Immediate, and its
// second takes the place of the metadata's ByteCount.
var (
	RegexControl = layoutFrom(DPDK, "regexp_mmo_control", 0x40)

	RegexLittleEndian = RegexControl.flag("le", 0x2)
	RegexMode         = RegexControl.field("ctrl", 0x20, 4) // 0 reports every match
	RegexSubsets      = [4]Field{
		RegexControl.field("subset_id_0", 0x4, 12),
		RegexControl.field("subset_id_1", 0x14, 12),
		RegexControl.field("subset_id_2", 0x24, 12),
		RegexControl.field("subset_id_3", 0x34, 12),
	}
)

// The response to a job.
var (
	RegexResponse = layoutFrom(DPDK, "regexp_metadata", 0x100)

	RegexMatchCount    = RegexResponse.field("match_count", 0x40, 8)
	RegexDetectedCount = RegexResponse.field("detected_match_count", 0x48, 8)
	RegexStatus        = RegexResponse.field("status", 0x50, 16)
)

// Bits of RegexStatus.
const (
	RegexStatusMaxMatch = 1 << 6
	// RegexStatusLimits adds the engine's limits on primary and secondary threads,
	// latency and prefixes.
	RegexStatusLimits = 1<<3 | 1<<4 | 1<<5 | RegexStatusMaxMatch | 1<<7
)

// A match. The output is an array of them.
var (
	RegexMatch = layoutFrom(DPDK, "regexp_match_tuple", 0x40)

	RegexMatchLength = RegexMatch.field("length", 0x0, 16)
	RegexMatchStart  = RegexMatch.field("start_ptr", 0x10, 16)
	RegexMatchRule   = RegexMatch.field("rule_id", 0x20, 32)
)

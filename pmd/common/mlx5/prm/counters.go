package prm

// The high halves of more port counters in group 0.
var (
	IEEEChecksumErrors = IEEECounters.field("a_frame_check_sequence_errors_high", 0x80, 32)
	IEEELengthErrors   = IEEECounters.field("a_in_range_length_errors_high", 0x280, 32)
	IEEESymbolErrors   = IEEECounters.field("a_symbol_error_during_carrier_high", 0x340, 32)
	IEEEPausesReceived = IEEECounters.field("a_pause_mac_ctrl_frames_received_high", 0x440, 32)
	IEEEPausesSent     = IEEECounters.field("a_pause_mac_ctrl_frames_transmitted_high", 0x480, 32)
)

// The high halves of some port counters in group GroupRFC2863.
var (
	RFC2863Counters    = layout("eth_2863_cntrs_grp_data_layout", 0x7c0)
	RFC2863InDiscards  = RFC2863Counters.field("if_in_discards_high", 0x80, 32)
	RFC2863OutDiscards = RFC2863Counters.field("if_out_discards_high", 0x1c0, 32)
	RFC2863OutErrors   = RFC2863Counters.field("if_out_errors_high", 0x200, 32)
)

// Values of PortCountersGroup.
const (
	GroupIEEE8023 = 0
	GroupRFC2863  = 1
)

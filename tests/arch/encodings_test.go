package arch

// machineCode holds one architecture's instructions in hex, as GNU objdump prints them. An empty
// field is a function that is not assembly there, or is only a return.
type machineCode struct {
	littleEndianWords bool // else the hex is in memory order
	ret               string

	full, load, store             string
	toDevice, fromDevice, wcFence string
	pause, cycles                 string
	prefetch, prefetchWrite       string
	acquire16, release16          string
	reads, writes                 []string // of 8, 16, 32 and 64 bits
}

var expectedCode = map[string]machineCode{
	"amd64": {
		ret:           "c3",
		full:          "f08344248000",                                 // lock addl $0,-0x80(%rsp)
		fromDevice:    "0faee8",                                       // lfence
		wcFence:       "0faef8",                                       // sfence
		pause:         "f390",                                         // pause
		cycles:        "0f31",                                         // rdtsc
		prefetch:      "0f1808",                                       // prefetcht0
		prefetchWrite: "0f0d08",                                       // prefetchw
		reads:         []string{"0fb608", "0fb708", "8b08", "488b08"}, // movzbl, movzwl, movl, movq
		writes:        []string{"8808", "668908", "8908", "488908"},   // movb, movw, movl, movq
	},
	"386": {
		ret:           "c3",
		full:          "f08344248000",                                   // lock addl $0,-0x80(%esp)
		fromDevice:    "f083042400",                                     // lock addl $0,(%esp)
		wcFence:       "0faef8 f083042400",                              // sfence; lock addl $0,(%esp)
		pause:         "f390",                                           // pause
		cycles:        "0f31",                                           // rdtsc
		prefetch:      "0f1808",                                         // prefetcht0
		prefetchWrite: "0f1808",                                         // prefetcht0
		reads:         []string{"0fb608", "0fb708", "8b08", "f30f7e00"}, // movzbl, movzwl, movl, movq to xmm0
		writes:        []string{"8808", "668908", "8908", "660fd600"},   // movb, movw, movl, movq from xmm0
	},
	"arm64": {
		littleEndianWords: true,
		ret:               "d65f03c0",
		full:              "d5033bbf",                                               // dmb ish
		load:              "d50339bf",                                               // dmb ishld
		store:             "d5033abf",                                               // dmb ishst
		toDevice:          "d50332bf",                                               // dmb oshst
		fromDevice:        "d50331bf",                                               // dmb oshld
		wcFence:           "d5033e9f",                                               // dsb st
		pause:             "d503203f",                                               // yield
		cycles:            "d53be040",                                               // mrs x0, cntvct_el0
		prefetch:          "f9800000",                                               // prfm pldl1keep
		prefetchWrite:     "f9800010",                                               // prfm pstl1keep
		acquire16:         "48dffc01",                                               // ldarh
		release16:         "489ffc01",                                               // stlrh
		reads:             []string{"39400001", "79400001", "b9400001", "f9400001"}, // ldrb, ldrh, ldr w1, ldr x1
		writes:            []string{"39000001", "79000001", "b9000001", "f9000001"}, // strb, strh, str w1, str x1
	},
	"arm": {
		littleEndianWords: true,
		ret:               "e28ef000",
		full:              "f57ff05b",                                   // dmb ish
		load:              "f57ff05b",                                   // dmb ish
		store:             "f57ff05e",                                   // dmb st
		toDevice:          "f57ff05e",                                   // dmb st
		fromDevice:        "f57ff05f",                                   // dmb sy
		wcFence:           "f57ff04e",                                   // dsb st
		pause:             "e320f001",                                   // yield
		prefetch:          "f5d0f000",                                   // pld
		prefetchWrite:     "f5d0f000",                                   // pld
		reads:             []string{"e5d01000", "e1d010b0", "e5901000"}, // ldrb, ldrh, ldr
		writes:            []string{"e5c01000", "e1c010b0", "e5801000"}, // strb, strh, str
	},
	"loong64": {
		littleEndianWords: true,
		ret:               "4c000020",
		full:              "38720000", // dbar 0, as are the next five
		load:              "38720000",
		store:             "38720000",
		toDevice:          "38720000",
		fromDevice:        "38720000",
		wcFence:           "38720000",
		cycles:            "00006804",                                               // rdtime.d $a0, $zero
		prefetch:          "2ac00080",                                               // preld 0
		prefetchWrite:     "2ac00088",                                               // preld 8
		reads:             []string{"2a000085", "2a400085", "2a800085", "28c00085"}, // ld.bu, ld.hu, ld.wu, ld.d
		writes:            []string{"29000085", "29400085", "29800085", "29c00085"}, // st.b, st.h, st.w, st.d
	},
	"ppc64le": {
		littleEndianWords: true,
		ret:               "4e800020",
		full:              "7c0004ac", // hwsync, as are the next five
		load:              "7c0004ac",
		store:             "7c0004ac",
		toDevice:          "7c0004ac",
		fromDevice:        "7c0004ac",
		wcFence:           "7c0004ac",
		pause:             "7c210b78 7c421378",                                      // or 1,1,1; or 2,2,2
		cycles:            "7c6c42a6",                                               // mftb r3
		prefetch:          "7c001a2c",                                               // dcbt
		prefetchWrite:     "7c0019ec",                                               // dcbtst
		reads:             []string{"88830000", "a0830000", "80830000", "e8830000"}, // lbz, lhz, lwz, ld
		writes:            []string{"98830000", "b0830000", "90830000", "f8830000"}, // stb, sth, stw, std
	},
	"riscv64": {
		littleEndianWords: true,
		ret:               "00008067",
		full:              "0330000f",                                           // fence rw,rw
		load:              "0220000f",                                           // fence r,r
		store:             "0110000f",                                           // fence w,w
		toDevice:          "0750000f",                                           // fence orw,ow
		fromDevice:        "0aa0000f",                                           // fence ir,ir
		wcFence:           "0750000f",                                           // fence orw,ow
		pause:             "0100000f",                                           // pause
		cycles:            "c0102573",                                           // rdtime a0
		prefetch:          "00156013",                                           // prefetch.r
		prefetchWrite:     "00356013",                                           // prefetch.w
		reads:             []string{"00054583", "00055583", "00056583", "610c"}, // lbu, lhu, lwu, c.ld
		writes:            []string{"00b50023", "00b51023", "c10c", "e10c"},     // sb, sh, c.sw, c.sd
	},
	"s390x": {
		ret:           "07fe",
		full:          "07e0", // bcr 14,0, as are the next three
		toDevice:      "07e0",
		fromDevice:    "07e0",
		wcFence:       "07e0",
		cycles:        "b205f008",     // stck
		prefetch:      "e31010000036", // pfd 1
		prefetchWrite: "e32010000036", // pfd 2
	},
	"mips64le": {
		littleEndianWords: true,
		ret:               "03e00008",
		full:              "0000000f", // sync, as are the next five
		load:              "0000000f",
		store:             "0000000f",
		toDevice:          "0000000f",
		fromDevice:        "0000000f",
		wcFence:           "0000000f",
		reads:             []string{"90220000", "94220000", "9c220000", "dc220000"}, // lbu, lhu, lwu, ld
		writes:            []string{"a0220000", "a4220000", "ac220000", "fc220000"}, // sb, sh, sw, sd
	},
}

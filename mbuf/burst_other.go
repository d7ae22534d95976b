//go:build !amd64 || gopmd_debug

package mbuf

func summarize(bufs []Buf) Summary                    { return summarizeGo(bufs) }
func initialise(dst, from []Buf, template freshWords) { initialiseGo(dst, from, template) }
func stackPlain(dst, bufs []Buf, plain uintptr) int   { return stackPlainGo(dst, bufs, plain) }

package mbuf

import "fmt"

// String returns "unknown", "good", "bad" or "unfinished".
func (c Checksum) String() string {
	switch c {
	case ChecksumGood:
		return "good"
	case ChecksumBad:
		return "bad"
	case ChecksumUnfinished:
		return "unfinished"
	}
	return "unknown"
}

// String describes a packet that the caller owns, as in "60 bytes from port 0".
// It shows none of the data.
func (b Buf) String() string {
	if b.IsZero() {
		return "no buffer"
	}
	text, segments := fmt.Sprint(b.Len(), " bytes"), 0
	for range b.Segments() {
		segments++
	}
	if segments > 1 {
		text += fmt.Sprint(" in ", segments, " segments")
	}
	if b.Port() != NoPort {
		text += fmt.Sprint(" from port ", b.Port())
	}
	if b.Checksum() != ChecksumUnknown {
		text += ", checksum " + b.Checksum().String()
	}
	return text
}

package capfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

// magicLen is enough to tell the formats that have a magic number apart.
const magicLen = 4

// foreign names the containers that Wireshark reads and this package does not,
// by their first bytes.
var foreign = map[string]string{
	"RTSS":             "Microsoft Network Monitor 1",
	"GMBU":             "Microsoft Network Monitor 2",
	"XCP\x00":          "NetXRay or Windows Sniffer",
	"TRSN":             "DOS Sniffer",
	"\x01\x10\x4c\x00": "Novell LANalyzer",
	"Obse":             "Viavi Observer",
	"\x05VNF":          "Visual Networks",
	"\xaa\xaa\xaa\xaa": "InfoVista 5View",
	"TR\x00d":          "HP-UX nettl",
	"\x7fver":          "OmniPeek",
	"iptr":             "AIX iptrace",
	"+---":             "Tektronix K12 text",
}

func (r *Reader) identify() error {
	head, err := r.begin(magicLen)
	if err != nil {
		return err
	}
	switch magic := binary.LittleEndian.Uint32(head); magic {
	case blockSection:
		r.format = nextGeneration
		return nil
	case magicMicro, magicNano, magicModified:
		return r.fileHeader(false)
	case bits.ReverseBytes32(magicMicro), bits.ReverseBytes32(magicNano), bits.ReverseBytes32(magicModified):
		return r.fileHeader(true)
	}
	start := string(head)
	switch open := decompressorFor(start); {
	case open != nil && r.unpacker != nil:
		return errors.New("it is compressed twice: unpack it once")
	case open != nil:
		r.unpacker = newUnpacker(bytes.Clone(r.buffer), r.source, open)
		r.source, r.buffer = r.unpacker, r.buffer[:0]
		return r.identify()
	case start == snoopMagic[:magicLen]:
		return r.snoopHeader()
	case start == "\xfd7zX":
		return errors.New("it is compressed with xz: unpack it with xz -d, or pipe xz -dc to rx_pcap=-")
	case foreign[start] != "":
		return fmt.Errorf("it is a %s capture: convert it with editcap -F pcapng", foreign[start])
	}
	switch header, err := r.peek(erfHeaderLen); {
	case err == nil && looksLikeERF(header):
		r.format = erf
		return nil
	case err != nil && !errors.Is(err, ErrCutOff):
		return err
	}
	return fmt.Errorf("it starts with %q and is not pcap, pcapng, snoop or ERF: if it is a capture, convert it with editcap -F pcapng", start)
}

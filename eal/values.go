package eal

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// parseInt reads a number as C's strtol does: hexadecimal after 0x, octal after
// 0 if that is allowed, and otherwise decimal.
func parseInt(text string, octal bool) (int, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	base := 10
	if octal && !strings.ContainsAny(text, "_ob") || strings.HasPrefix(strings.TrimLeft(text, "+-"), "0x") {
		base = 0
	}
	n, err := strconv.ParseInt(text, base, 0)
	return int(n), err
}

var sizeSyntax = regexp.MustCompile(`^(\+?(?:0x[0-9a-f]+|[0-9]+)) ?(?:([kmgt])i?b?)?$`)

// parseMiB returns the bytes in a number of MiB, or in a size with a unit.
func parseMiB(text string) (int64, error) {
	if match := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		shift := map[string]int{"k": 10, "": 20, "m": 20, "g": 30, "t": 40}[match[2]]
		if n, err := parseInt(match[1], false); err == nil && int64(n) <= math.MaxInt64>>shift {
			return int64(n) << shift, nil
		}
	}
	return 0, errors.New("give a number of MiB, or a size such as 2G")
}

// sizesInto returns a reader of a list of what parseMiB reads.
func sizesInto(sizes *[]int64) func(string) error {
	return func(text string) error {
		*sizes = nil
		for field := range strings.SplitSeq(text, ",") {
			size, err := parseMiB(field)
			if err != nil {
				return err
			}
			*sizes = append(*sizes, size)
		}
		return nil
	}
}

var uuidSyntax = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// parseVFToken returns "" for no token, which in DPDK a UUID of zeros means too.
func parseVFToken(text string) (string, error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); {
	case text != "" && !uuidSyntax.MatchString(text):
		return "", errors.New("the VF token (--vfio-vf-token) must be a UUID, as uuidgen prints it")
	case strings.Trim(text, "0-") == "":
		return "", nil
	}
	return text, nil
}

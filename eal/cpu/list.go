package cpu

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxID is the highest CPU number accepted, well above the 8192 CPUs that Linux supports.
const maxID = 1<<16 - 1

// maxListLength leaves room to spell out each of Linux's 8192 CPUs.
const maxListLength = 1 << 16

// ParseList reads a CPU list in the syntax of sysfs and DPDK's -l option, such as "0-3,8", and
// returns its members in ascending order without duplicates. White space around numbers is
// ignored, and a blank list is empty. As in DPDK, a range may run downwards. Numbers go up to
// 65535 and the text up to 64 KiB.
func ParseList(list string) ([]int, error) {
	if len(list) > maxListLength {
		return nil, fmt.Errorf("CPU list is %d bytes long, over the limit of %d: use ranges such as 0-3", len(list), maxListLength)
	}
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	// Recording only where each range ends keeps overlapping ranges from multiplying the work.
	ends := make(map[int]int)
	highest := 0
	for item := range strings.SplitSeq(list, ",") {
		first, last, err := parseRange(item)
		if err != nil {
			return nil, fmt.Errorf("CPU list %.80q: %w; write numbers and ranges as in 0-3,8", list, err)
		}
		ends[first] = max(ends[first], last+1)
		highest = max(highest, last)
	}
	var ids []int
	for id, end := 0, 0; id <= highest; id++ {
		if end = max(end, ends[id]); id < end {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func parseRange(item string) (first, last int, err error) {
	from, to, isRange := strings.Cut(item, "-")
	if first, err = parseID(from); err != nil || !isRange {
		return first, first, err
	}
	last, err = parseID(to)
	return min(first, last), max(first, last), err
}

func parseID(text string) (int, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return 0, errors.New("a number is missing")
	}
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id > maxID {
		return 0, fmt.Errorf("%.20q is not a CPU number from 0 to %d", text, maxID)
	}
	return int(id), nil
}

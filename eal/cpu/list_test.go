package cpu

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestParseList(t *testing.T) {
	for list, want := range map[string][]int{
		"0-3,8":               {0, 1, 2, 3, 8},
		" 8 ,\t1 - 2 \r\n":    {1, 2, 8},
		"5,1-4,2-3,1,5,1-2,0": {0, 1, 2, 3, 4, 5},
		"4-2":                 {2, 3, 4},
		"010,65535":           {10, 65535},
		"\n":                  nil,
	} {
		if got, err := ParseList(list); err != nil || !slices.Equal(got, want) {
			t.Errorf("ParseList(%q) = %v, %v; want %v", list, got, err, want)
		}
	}
}

func TestParseListErrors(t *testing.T) {
	for list, want := range map[string]string{
		"1,,2":                            "missing",
		"1,":                              "missing",
		"-1":                              "missing",
		"1-":                              "missing",
		"1-2-3":                           `"2-3" is not a CPU number`,
		"1 2":                             `"1 2" is not`,
		"0x3":                             `"0x3" is not`,
		"+1":                              `"+1" is not`,
		"0-65536":                         "0 to 65535",
		"99999999999999999999":            "0 to 65535",
		"a\nb":                            `"a\nb"`,
		strings.Repeat("1,", 1<<16) + "1": "over the limit",
	} {
		if got, err := ParseList(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseList(%.30q) = %v, %v; want an error with %s", list, got, err, want)
		}
	}
}

func FuzzParseList(f *testing.F) {
	f.Add("0-3,8")
	f.Add("9 - 7, 8,8")
	f.Fuzz(func(t *testing.T, list string) {
		ids, err := ParseList(list)
		if err != nil || len(ids) > 8192 {
			return
		}
		again, err := ParseList(strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ","))
		if err != nil || !slices.Equal(again, ids) || !slices.IsSorted(ids) {
			t.Errorf("%q gives %v, which spelled out gives %v, %v", list, ids, again, err)
		}
	})
}

package mlx5

import (
	"strings"
	"testing"
)

func TestReportOfACopy(t *testing.T) {
	drivers := &Capabilities{
		Regex: &RegexCaps{Engines: 2},
		VectorCalc: &VectorCalcCaps{
			Matrix: true, MaxVectors: 16, MaxChunkSize: 5, Calc: [4]CalcOps{{Add: true, SwapEndianness: true}, {Max: true, Xor: true}},
		},
	}
	c := drivers.copy()
	for _, want := range []string{
		"crypto       none\n", "engines=2", "calc_matrix max_vec_count=16 max_chunk_size=5 calc0=[add swap_endianness] calc1=[max xor]",
	} {
		if !strings.Contains(c.String(), want) {
			t.Errorf("no %q in:\n%v", want, c)
		}
	}
	if c.Regex.Engines = 0; drivers.Regex.Engines != 2 {
		t.Error("changing the copy changed the drivers' capabilities")
	}
}

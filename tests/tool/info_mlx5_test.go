package tool

import (
	"encoding/json"
	"regexp"
	"testing"
)

func TestInfoDescribesAnAdapter(t *testing.T) {
	text := start(t, "info --no-huge --vdev net_null0 --sim mlx5,profile=cx5,class=eth").expect(0).Stdout()
	for _, want := range []string{`mlx5 .*15b3:1017, on vfio-pci, firmware 16\.`, `crypto +none`, `vector_calc .*max_vec_count=.* calc3=\[`} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
	var report struct {
		MLX5 []struct{ Capabilities map[string]map[string]any }
	}
	text = start(t, "info --no-huge --sim mlx5,profile=ro-only --json").expect(0).Stdout()
	if err := json.Unmarshal([]byte(text), &report); err != nil || len(report.MLX5) != 1 ||
		report.MLX5[0].Capabilities["ordering"]["mkc_order_write_after_write_ro_only"] != true {
		t.Errorf("%v in %s", err, text)
	}
}

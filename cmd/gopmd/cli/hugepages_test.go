package cli

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal/host"
)

// pageCounts is a machine whose counts stop at 999.
type pageCounts struct {
	host.Host
	files map[string]string
}

func (p pageCounts) ReadFile(path string) ([]byte, error) {
	if text, found := p.files[path]; found {
		return []byte(text), nil
	}
	return nil, fs.ErrNotExist
}

func (p pageCounts) WriteFile(path string, data []byte) error {
	if p.files[path] = string(data); len(data) > 3 {
		p.files[path] = "999"
	}
	return nil
}

func TestReserveHugepages(t *testing.T) {
	const (
		small = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
		large = "/sys/devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages"
	)
	for _, c := range []struct{ line, counts, want string }{
		{"reserve 1G", "512 7", "PAGE SIZE"},
		{"reserve 3mib --json", "2 7", `{"hugepages":[`},
		{"reserve 0", "0 7", "PAGE SIZE"},
		{"reserve 4 --page-size 1GB --node 0", "7 4", "PAGE SIZE"},
		{"reserve 4G", "7 7", "failure: the kernel found only 999 of 2048 pages"},
		{"reserve 4 --page-size 3M", "7 7", "lists this machine's page sizes"},
		{"reserve 4 --page-size 0M", "7 7", "usage: "},
		{"reserve 1.5G", "7 7", "usage: "},
		{"reserve", "7 7", "usage: "},
	} {
		h := pageCounts{files: map[string]string{small: "7", large: "7"}}
		got := outcome(hugepagesCommand(h), c.line)
		if counts := h.files[small] + " " + h.files[large]; counts != c.counts || !strings.Contains(got, c.want) {
			t.Errorf("%q left %s and gave %s", c.line, counts, got)
		}
	}
}

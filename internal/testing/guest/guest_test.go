package guest

import (
	"os"
	"strings"
	"testing"
	"time"
)

// One boot covers the newer kernel, the host's programs, an inherited
// descriptor, input, and a status other than 0.
func TestScript(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	g := Start(t, Config{
		Kernel: "6.12", HostUsr: true, SharedMemory: true, Hugepages: 4,
		Modules: []string{"dummy numdummies=2"},
		Data:    map[string][]byte{"/a/b/c": []byte("odd length\n")},
		Files:   []*os.File{w}, Args: []string{"-serial", "file:/dev/fd/3"},
	}, `uname -r; cat /a/b/c /proc/sys/vm/nr_hugepages; ls -d /sys/class/net/dummy1; command -v cat
echo x >/dev/ttyS2
echo ready; read -r answer; printf 'got %s' "$answer" >&2
(exit 3); echo unreachable`)
	w.Close()
	g.Expect("ready\n")
	g.Send("a line")
	output, status, err := g.Result()
	const want = "\nodd length\n4\n/sys/class/net/dummy1\n/usr/bin/cat\nready\ngot a line"
	if err != nil || status != 3 || !strings.HasPrefix(output, "6.12.") || !strings.HasSuffix(output, want) {
		t.Errorf("status %d, error %v, output %q", status, err, output)
	}
	var first [1]byte
	if _, err := r.Read(first[:]); err != nil || first[0] != 'x' {
		t.Errorf("the inherited descriptor gave %q, %v", first, err)
	}
}

func TestUnfinishedGuest(t *testing.T) {
	for want, config := range map[string]Config{
		"more than 100ms": {Timeout: 100 * time.Millisecond},
		"no-such-device":  {Args: []string{"-device", "no-such-device"}},
	} {
		if _, _, err := Start(t, config, "sleep 600").Result(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

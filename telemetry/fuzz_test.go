package telemetry

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// FuzzRequests requires that no command panics, and that every reply is JSON within the
// limit, which keeps a long list's first entries and says if it lacks the rest.
func FuzzRequests(f *testing.F) {
	r := newRig(f, Config{}, ample)
	r.open("net_null0", ethdev.Config{Queues: 2})
	testenv.Must(f, Handle(r.server, "/long", "", func(entry string) ([]string, error) { return slices.Repeat([]string{entry}, 400), nil }))
	for name := range r.server.commands {
		f.Add(name + ",0")
	}
	for _, request := range []string{"/ethdev/xstats,0x0,hide_zero=true", "\ufeff/mempool/info, main\r\n", "/help,/", "/long," + strings.Repeat(`"],`, 20)} {
		f.Add(request)
	}
	f.Fuzz(func(t *testing.T, request string) {
		request = request[:min(len(request), maxRequest)]
		name, params, _ := strings.Cut(request, ",")
		name, params = strings.TrimSpace(name), strings.TrimSpace(params)
		var whole []byte
		if c, found := r.server.find(name); found {
			whole, _ = c.run(params) // answer would hide a panic
		}
		var members map[string]json.RawMessage
		reply := r.server.answer(request).within(dpdkMessage)
		if err := json.Unmarshal(reply, &members); err != nil || len(members) < 1 || len(reply) > dpdkMessage {
			t.Fatalf("a reply of %d bytes: %.200q: %v", len(reply), reply, err)
		}
		if kept := members[name]; name == "/long" && ((len(kept) < len(whole)) != (members["truncated"] != nil) || len(kept) < min(len(whole), dpdkMessage/2) || !slices.Equal(kept[:len(kept)-1], whole[:len(kept)-1])) {
			t.Fatalf("%d bytes are left of %d: %.200q", len(kept), len(whole), kept)
		}
	})
}

package telemetry

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestClosesWithTheRuntimeAndTakesNoPortNumber(t *testing.T) {
	r := newRig(t, Config{}, ample)
	if id := r.open("net_null0", ethdev.Config{}).ID(); id != 0 {
		t.Errorf("the first port is number %d", id)
	}
	c, _ := r.dial()
	testenv.Must(t, r.rt.Close(), r.server.Close())
	if _, err := c.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("the client is still connected: %v", err)
	}
	if _, err := Serve(r.rt, Config{}); !errors.Is(err, eal.ErrClosed) {
		t.Errorf("serving a closed runtime: %v", err)
	}
	if _, err := os.Stat(r.server.Path()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is left: %v", err)
	}
}

func TestNoTelemetryMakesNothing(t *testing.T) {
	dir := testenv.RuntimeDirectory(t)
	rt, err := eal.Init(eal.Config{NoTelemetry: true})
	testenv.Must(t, err)
	defer rt.Close()
	s, err := Serve(rt, Config{})
	testenv.Must(t, err)
	testenv.Must(t, Handle(s, "/a", "", s.programInfo))
	if made, _ := os.ReadDir(dir); len(made) > 0 || s.Path() != "" || s.Close() != nil {
		t.Errorf("made %v, with path %q", made, s.Path())
	}
	_, err = Serve(rt, Config{MaxClients: -1})
	testenv.WantError(t, err, "MaxClients")
}

func TestClientsAreBounded(t *testing.T) {
	r := newRig(t, Config{MaxClients: 2}, patience{reply: 2 * time.Second, command: ample.command})
	idle, _ := r.dial()
	stalled, _ := r.dial()
	if _, greeted := r.dial(); greeted {
		t.Fatal("a third client was let in")
	}
	var err error
	for err == nil { // asks, and never reads
		_, err = stalled.Write([]byte("/"))
	}
	if os.IsTimeout(err) {
		t.Fatal("the server did not hang up on a client that reads nothing")
	}
	if _, greeted := r.dial(); !greeted {
		t.Error("its place was not given to the next")
	}
	idle.want(map[string]string{"/ethdev/list": `{"/ethdev/list":[]}`})
}

func TestCloseGivesUpOnAStuckCommand(t *testing.T) {
	r := newRig(t, Config{}, patience{reply: ample.reply, command: 10 * time.Millisecond})
	turn := make(chan struct{})
	testenv.Must(t, Handle(r.server, "/stuck", "", func(string) (int, error) { <-turn; <-turn; return 0, nil }))
	c, _ := r.dial()
	_, err := c.Write([]byte("/stuck"))
	testenv.Must(t, err)
	turn <- struct{}{}
	testenv.WantError(t, r.server.Close(), "has not returned")
	close(turn)
}

func TestOwnCommands(t *testing.T) {
	r := newRig(t, Config{}, ample)
	echo := func(params string) (string, error) {
		switch params {
		case "fail":
			return "", errors.New("no")
		case "panic":
			panic("no")
		}
		return params, nil
	}
	testenv.Must(t, Handle(r.server, "/app/echo", "Echoes", echo))
	testenv.WantError(t, Handle(r.server, "/info", "", echo), "exists already")
	testenv.WantError(t, Handle[int](r.server, "/nil", "", nil), "no function")
	for _, name := range []string{"", "app", "/a,b", "/a\n", "/" + strings.Repeat("a", maxName)} {
		testenv.WantError(t, Handle(r.server, name, "", echo), "write a slash")
	}
	c, _ := r.dial()
	c.want(map[string]string{
		"/app/echo,a,b":            `{"/app/echo":"a,b"}`,
		"\ufeff /app/echo , a\r\n": `{"/app/echo":"a"}`,
		"/app/echo,fail":           `{"/app/echo":null}`,
		"/app/echo,panic":          `{"/app/echo":null}`,
		"/help,/app/echo":          `{"/help":{"/app/echo":"Echoes"}}`,
		"\"\x1b":                   `{"\"\u001b":null}`,
		strings.Repeat("/", 9000):  `{"` + strings.Repeat("/", 56) + `":null}`,
	})
}

func TestShortenKeepsEveryEntryThatFits(t *testing.T) {
	for _, steps := range [][]string{
		{`[]`, `[123]`, `[123,"a,]"]`, `[123,"a,]",[4,5]]`, `[123,"a,]",[4,5],6789]`},
		{`{}`, `{"a":12}`, `{"a":12,"}":{"c":1}}`, `{"a":12,"}":{"c":1},"d":345}`},
	} {
		for i, want := range steps[:len(steps)-1] {
			for room := len(want); room < len(steps[i+1]); room++ {
				if got := shorten([]byte(steps[len(steps)-1]), room); string(got) != want {
					t.Errorf("in %d bytes: got %s, want %s", room, got, want)
				}
			}
		}
	}
}

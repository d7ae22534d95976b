package registry

import (
	"errors"
	"testing"
)

func TestNamedSaysTheNameOnce(t *testing.T) {
	for _, c := range []struct{ name, cause, want string }{
		{"net_null0", "no room", "net_null0: no room"},
		{"net_null0", "net_null0: no room", "net_null0: no room"},
		{"net_null1", "net_null10: in use", "net_null1: net_null10: in use"},
		{"3:00.0", "0000:03:00.0: blocked", "0000:03:00.0: blocked"},
		{"3:00.0", "0000:03:00.1: blocked", "3:00.0: 0000:03:00.1: blocked"},
	} {
		cause := errors.New(c.cause)
		if err := Named(c.name, cause); err.Error() != c.want || !errors.Is(err, cause) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
	if err := Named("net_null0", nil); err != nil {
		t.Errorf("nil became %v", err)
	}
}

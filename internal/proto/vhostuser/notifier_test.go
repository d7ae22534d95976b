package vhostuser

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestNotifierNeedsConsent(t *testing.T) {
	for _, notifier := range []*Notifier{nil, {}} {
		s := newSession(Config{Pairs: 1, Notifier: notifier}, nil)
		if _, err := s.dispatch(&Message{Request: SetBackendReqFD, FDs: []int{-1}}); err == nil {
			t.Error("a channel was taken that was not negotiated")
		}
		if _, err := s.dispatch(new(U64(SetProtocolFeatures, uint64(ProtocolHostNotifier)))); (err == nil) != (notifier != nil) {
			t.Errorf("with notifier %v, asking for one gives %v", notifier, err)
		}
	}
}

// A front end that never reads its channel must not hold up the rings.
func TestNotifierOffersDoNotWait(t *testing.T) {
	file, fileErr := os.Open(os.DevNull)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testenv.Must(t, fileErr, err, unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_SNDBUF, 1))
	defer func() { testenv.Must(t, file.Close(), unix.Close(pair[0]), unix.Close(pair[1])) }()
	s := newSession(Config{Pairs: 1, Notifier: &Notifier{FD: int(file.Fd()), Offset: 8192}}, nil)
	s.protocol = ProtocolHostNotifier
	testenv.Must(t, s.setChannel(&Message{FDs: pair[:1]}))
	for range 1000 {
		s.offerNotifier(1)
	}
	want := New(BackendHostNotifier, NotifierArea{1, uint64(os.Getpagesize()), 8192}).Bytes()
	got := make([]byte, len(want))
	if _, err := unix.Read(pair[1], got); err != nil || string(got) != string(want) {
		t.Errorf("the first offer is %x, not %x: %v", got, want, err)
	}
}

package esp

import (
	"bytes"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestCaptureShowsAReplayWithItsOuterHeaders(t *testing.T) {
	r := newRig(t, false)
	sealed := r.seal(sample)[0]
	r.open(sealed)
	drops, err := ethdev.MirrorProgramDrops(r.Runtime, ethdev.MirrorConfig{})
	testenv.Must(t, err)
	defer drops.Close()
	r.expect("again", 0, "esp_replayed", sealed)
	var got ethdev.MirroredPacket
	for got = range drops.Drain() {
	}
	if got.Dropped != "esp_replayed" || !bytes.Equal(got.Data, sealed) {
		t.Errorf("captured %+v, want %v", got, sealed)
	}
}

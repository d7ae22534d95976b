package ena_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/enasim"
)

// lesser is a model that has less than it seems to at first.
type lesser struct {
	*enasim.Model
	noMemoryBAR bool
	feature     byte  // whose description has
	zeros       []int // these words cleared
	unsettable  bool
}

func (l lesser) Describe() sim.Description {
	d := l.Model.Describe()
	if l.noMemoryBAR {
		d.BARs[2] = sim.BAR{}
	}
	return d
}

func (l lesser) Connect(bus sim.Bus) { l.Model.Connect(&lesserBus{Bus: bus, lesser: l}) }

type lesserBus struct {
	sim.Bus
	lesser lesser
	asked  bool // for the feature, by the command being served
}

func (b *lesserBus) Read(iova uint64, p []byte) error {
	const commandLen, get, set = 64, 8, 9
	err := b.Bus.Read(iova, p)
	if len(p) == commandLen && p[17] == b.lesser.feature {
		if b.asked = p[2] == get; p[2] == set && b.lesser.unsettable {
			p[2] = 0xff // which the model objects to
		}
	}
	return err
}

func (b *lesserBus) Write(iova uint64, p []byte) error {
	const replyLen, controlLen = 60, 64 // a reply after its first word, and the supported hash fields
	if b.asked && len(p) == controlLen {
		p = make([]byte, controlLen)
	} else if b.asked && len(p) == replyLen {
		p, b.asked = slices.Clone(p), false
		for _, word := range b.lesser.zeros {
			clear(p[4+4*word:][:4])
		}
	}
	return b.Bus.Write(iova, p)
}

// Linux drives each of these.
func TestLesserDevices(t *testing.T) {
	for name, device := range map[string]lesser{
		"LLQ without its BAR":     {noMemoryBAR: true},
		"No sends in host memory": {feature: 7, zeros: []int{1, 5}},
		"No Toeplitz":             {feature: 10, zeros: []int{0}, unsettable: true},
		"No fields to choose":     {feature: 18, unsettable: true},
	} {
		t.Run(name, func(t *testing.T) {
			device.Model = newModel(t, enasim.Config{Loopback: true})
			r, frame := newRig(t, sim.Ways()[0], device), datagram(200, 1)
			frame[12], frame[13] = 0x88, 0xb5 // not IP, so for the first queue
			if !r.send(frame) {
				t.Fatal("the port refused a frame")
			}
			b := r.await(0)
			defer r.cache.Free(b)
			if !bytes.Equal(b.Bytes(), frame) {
				t.Errorf("received %x", b.Bytes())
			}
		})
	}
}

package gen_test

import (
	"bytes"
	"context"
	"encoding/xml"
	"math"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/meter"
	"github.com/gopmd/gopmd/sim/testnet"
)

func search(net *testnet.Network, highest float64, config gen.SearchConfig) (found []gen.Throughput, err error) {
	err = net.RunPeer(func(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port) error {
		found, err = gen.Search(ctx, rt, ports, gen.Config{Ports: acrossIPv4, Rate: gen.Rate{PPS: highest}, Duration: 500 * time.Millisecond, Wait: 20 * time.Millisecond}, config)
		return err
	})
	return found, err
}

func wantThroughput(t *testing.T, got gen.Throughput, pps float64, limit gen.Limit) {
	t.Helper()
	if math.Abs(got.PPS-pps) > 0.02*pps || got.Limit != limit {
		t.Errorf("size %v: %.0f pps, limited by the %s; want %.0f and the %s\n%+v", got.Size, got.PPS, got.Limit, pps, limit, got.Trials)
	}
}

func TestSearchFindsAPolicer(t *testing.T) {
	const bytesASecond = 2e6
	policer, err := meter.SingleRate{Rate: bytesASecond, Burst: 6000}.Meter()
	testenv.Must(t, err)
	net := device{treat: func(w *host.Worker, b mbuf.Buf) {
		if policer.Color(w.Now(), b.Len()+4) == meter.Red {
			w.Cache().Free(b)
		} else {
			forward(w, b)
		}
	}}.start(t)
	trials := 0
	found, err := search(net, 20e3, gen.SearchConfig{Sizes: []gen.Size{{}, {Min: 256}, {Min: 1518}}, Trial: func(gen.Trial) { trials++ }})
	testenv.Must(t, err)
	wantThroughput(t, found[0], 20e3, gen.LimitRate)
	wantThroughput(t, found[1], bytesASecond/256, gen.LimitDevice)
	wantThroughput(t, found[2], bytesASecond/1518, gen.LimitDevice)
	if trials != 1+len(found[1].Trials)+len(found[2].Trials) {
		t.Errorf("%d trials were shown of %+v", trials, found)
	}

	var svg bytes.Buffer
	var drawn struct {
		Texts []string `xml:"text"`
	}
	testenv.Must(t, gen.WriteSVG(&svg, found))
	testenv.Must(t, xml.Unmarshal(svg.Bytes(), &drawn))
	testenv.WantText(t, svg.String(), ">64<", ">1518<", ">kpps<", ">Mbit/s<", ">10.24<", "device was the limit")

	found, err = search(net, 20e3, gen.SearchConfig{Sizes: []gen.Size{{Min: 256}}, Loss: 20})
	testenv.Must(t, err)
	wantThroughput(t, found[0], bytesASecond/256/0.8, gen.LimitDevice)
}

// The queue would hide an overload of half the rate for a whole trial.
func TestSearchIsNotFooledByADeepQueue(t *testing.T) {
	const pps = 4000
	shaper, err := meter.SingleRate{Rate: pps, Burst: 5}.Meter()
	testenv.Must(t, err)
	var queue []mbuf.Buf
	net := device{
		treat: func(w *host.Worker, b mbuf.Buf) {
			if len(queue) < pps/4 {
				queue = append(queue, b)
			} else {
				w.Cache().Free(b)
			}
		},
		turn: func(w *host.Worker) {
			for ; len(queue) > 0 && shaper.Color(w.Now(), 1) == meter.Green; queue = queue[1:] {
				forward(w, queue[0])
			}
		},
	}.start(t)
	found, err := search(net, 10e3, gen.SearchConfig{Sizes: []gen.Size{{}}})
	testenv.Must(t, err)
	wantThroughput(t, found[0], pps, gen.LimitDevice)
}

func TestSearchOfADeviceThatPassesNothing(t *testing.T) {
	net := device{treat: func(w *host.Worker, b mbuf.Buf) { w.Cache().Free(b) }}.start(t)
	_, err := search(net, 100, gen.SearchConfig{})
	testenv.WantError(t, err, "none of 50 frames")
}

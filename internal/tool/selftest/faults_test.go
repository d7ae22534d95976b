package selftest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// faulty is a port with a loopback plug and one fault. Its settings outlast a
// close, as those of an interface do.
type faulty struct {
	t     *testing.T
	fault string
	mu    sync.Mutex // for info, as a port that has hung stays open beside the next
	info  ethdev.Info
	rss   ethdev.RSS
	// called runs inside SetMTU.
	called func() error
	// greeting is logged at each open.
	greeting string
	opens    int
}

// theFaulty is the device that net_faulty opens.
var theFaulty *faulty

func init() {
	ethdev.Register(ethdev.Driver{Name: "net_faulty", Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		return ethdev.NewPort(rt, "net_faulty", args.Name(), config, theFaulty.open)
	}})
}

func newFaulty(t *testing.T, fault string) (*faulty, Config) {
	theFaulty = &faulty{t: t, fault: fault, called: nothing,
		info: ethdev.Info{MAC: packet.MAC{2, 0, 0, 0, 0, 1}, MTU: 1500, MaxMTU: 9000, RSSFields: packet.HashAll},
		rss:  ethdev.RSS{Key: packet.DefaultRSSKey(), Fields: packet.HashAll, Table: make([]uint16, 8)}}
	return theFaulty, options("--vdev net_faulty0")
}

type faultyPort struct {
	*faulty
	setup  ethdev.Setup
	frames [][]byte
}

func (f *faulty) open(setup ethdev.Setup) (ethdev.Backend, error) {
	f.opens++
	setup.Log.Debug().Str("greeting", f.greeting).Msg("a line for the report")
	switch {
	case f.fault == "open", f.fault == "one queue" && setup.Queues > 1:
		return nil, errors.New("refused")
	case f.fault == "descriptor":
		file := must(os.Open(os.DevNull))
		f.t.Cleanup(func() { file.Close() })
	case f.fault == "info":
		f.info.MAC[0] = 1
	case f.fault == "offloads":
		f.info.Offloads = mbuf.OffloadChecksum
	}
	return &faultyPort{faulty: f, setup: setup}, nil
}

func (p *faultyPort) Info() ethdev.Info {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.info
}

func (p *faultyPort) Link() ethdev.Link {
	return ethdev.Link{Up: p.fault != "link", Reason: "no carrier"}
}
func (p *faultyPort) Receiver(int) ethdev.Receiver { return p }
func (p *faultyPort) Sender(int) ethdev.Sender     { return p }
func (p *faultyPort) Stop() error                  { return nil }
func (p *faultyPort) RSS() ethdev.RSS              { return p.rss }

func (p *faultyPort) Close() error {
	if p.fault == "close" {
		return errors.New("refused")
	}
	return nil
}

func (p *faultyPort) SetMTU(mtu int) error {
	err := p.called()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.fault != "settings" {
		p.info.MTU = mtu
	}
	return err
}

func (p *faultyPort) SetMAC(mac packet.MAC) error {
	if p.fault == "settings" {
		return errors.New("refused")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.info.MAC = mac
	return nil
}

func (p *faultyPort) SetRSS(rss ethdev.RSS) error {
	if p.fault != "settings" {
		p.rss = rss
	}
	return nil
}

func (p *faultyPort) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	for _, b := range bufs {
		if p.frames = append(p.frames, contents(b)); p.fault == "twice" {
			p.frames = append(p.frames, contents(b))
		}
	}
	q.Cache().Free(bufs...)
	return len(bufs)
}

// Receive gives every frame to the first queue that asks, whatever RSS says.
func (p *faultyPort) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if p.fault == "queue" {
		q.End(errors.New("broken"))
	}
	for ; n < len(bufs) && len(p.frames) > 0; n, p.frames = n+1, p.frames[1:] {
		bufs[n] = must(newPacket(q.Cache(), p.frames[0], 0))
		if bytes += len(p.frames[0]); p.fault == "counters" {
			bytes += 4
		}
	}
	return n, bytes
}

func TestEachFaultFailsItsStep(t *testing.T) {
	const frames = "loopback.3 loopback.4 loopback.5 loopback.6 loopback.7 loopback.8 loopback.9"
	for _, c := range []struct {
		fault    string
		loopback bool
		failed   string
	}{
		{"none", false, ""},
		{"one queue", false, ""},
		{"link", false, ""},
		{"open", false, "eth.1"},
		{"descriptor", false, "eth.2"},
		{"close", false, "eth.2 eth.7 eth.8 eth.9"},
		{"info", false, "eth.3 eth.6"},
		{"settings", false, "eth.5 eth.6 eth.8"},
		{"queue", false, "eth.7"},
		{"link", true, "eth.4 loopback.1"},
		{"none", true, "loopback.9"},
		{"offloads", true, "loopback.5 loopback.6 loopback.7 loopback.9 loopback.14"},
		{"twice", true, frames + " loopback.10 loopback.14"},
		{"counters", true, frames + " loopback.14"}, // rules in software count the bytes afresh
	} {
		t.Run(c.fault, func(t *testing.T) {
			f, config := newFaulty(t, c.fault)
			if config.Loopback = c.loopback; c.fault == "link" || c.fault == "descriptor" {
				config.Timeout = 2 * time.Second // these wait for half of it
			}
			info, rss := f.info, f.rss
			d := run(t, config).Devices[0]
			d.Steps = withoutCloses(d.Steps)
			expect(t, d, resultFail, c.failed)
			if c.fault != "info" && (f.info.MTU != info.MTU || f.info.MAC != info.MAC || fmt.Sprint(f.rss) != fmt.Sprint(rss)) {
				t.Errorf("the settings were not restored: %+v %+v", f.info, f.rss)
			}
			for _, s := range d.Steps {
				if logged := strings.Contains(strings.Join(s.Log, ""), "a line for the report"); logged != (s.Result == resultFail) {
					t.Errorf("%s, %s, has the log %q", s.ID, s.Result, s.Log)
				}
			}
		})
	}
}

func withoutCloses(steps []Step) (kept []Step) {
	for _, s := range steps {
		if s.Name != "close" {
			kept = append(kept, s)
		}
	}
	return kept
}

func TestPanicEndsOneStep(t *testing.T) {
	f, config := newFaulty(t, "none")
	f.called = func() error { panic("out of order") }
	d := run(t, config).Devices[0]
	expect(t, d, resultFail, "eth.5")
	expect(t, d, resultPass, "device.2 eth.1 eth.2 eth.3 eth.4 eth.6 eth.7 eth.8 eth.9")
	if s := stepOf(t, d, "eth.5"); s.Reason != "panic: out of order" || !strings.Contains(strings.Join(s.Log, "\n"), " faults_test.go:") {
		t.Errorf("%+v", s)
	}
}

// hang returns a function that blocks for the rest of the test.
func hang(t *testing.T) func() error {
	return func() error {
		<-t.Context().Done()
		return errors.New("too late")
	}
}

func TestHangEndsOneStep(t *testing.T) {
	f, config := newFaulty(t, "none")
	f.called, config.Timeout = hang(t), time.Second
	d := run(t, config).Devices[0]
	expect(t, d, resultFail, "eth.5 eth.0") // closing waits for the call that hung
	expect(t, d, resultPass, "device.2 eth.1 eth.2 eth.3 eth.4 eth.6 eth.7 eth.8 eth.9")
	if s := stepOf(t, d, "eth.5"); !strings.Contains(s.Reason, "hung") || !strings.Contains(strings.Join(s.Log, "\n"), "SetMTU") {
		t.Errorf("%+v", s)
	}
}

func TestInterruptRestoresAndReports(t *testing.T) {
	f, config := newFaulty(t, "none")
	ctx, cancel := context.WithCancel(t.Context())
	f.called = func() error { cancel(); return nil }
	report := must(Run(ctx, config))
	expect(t, report.Devices[0], resultPass, "device.2 eth.1 eth.2 eth.3 eth.4 eth.5")
	if s := stepOf(t, report.Devices[0], "eth.8"); s.Reason != "interrupted" || report.Result != resultInterrupted || report.Err() == nil || f.info.MTU != 1500 {
		t.Errorf("MTU %d after:\n%v", f.info.MTU, report)
	}
}

func TestHostsInterfaceIsLeftAlone(t *testing.T) {
	f, config := newFaulty(t, "none")
	config.EAL.Devices[0] += ",iface=test0"
	config.Busy = func(string) string { return "it is in use" }
	if report := run(t, config); f.opens > 0 || report.Result != resultUntested {
		t.Errorf("a busy interface was opened %d times", f.opens)
	}
	config.Busy = func(string) string { return "" }
	f.called = func() error { return errors.New("the MTU was set") }
	expect(t, run(t, config).Devices[0], resultPass, "device.2 eth.1 eth.2 eth.3 eth.4 eth.7 eth.8 eth.9")
}

func TestReportHoldsNothingPrivate(t *testing.T) {
	t.Setenv("SUDO_USER", "quillfeather")
	private := []string{
		"quillfeather", "0c:42:a1:00:11:22", "0C-42-A1-00-11-22", "enx0c42a1001122", "192.0.2.77", "fe80::e42:a1ff:fe00:1122", "2001:db8::7", "::ffff:203.0.113.9",
		"0c42:a103:0011:2233", "000102030405060708090a0b0c0d0e0f", "/home/project-x/kek.hex", "vault/kek", "\x1b[2J",
	}
	if name := must(os.Hostname()); len(name) > 8 { // a short one may be part of any word
		private = append(private, name)
	}
	const public = "0000:03:00.0: /dev/vfio/12: firmware 22.31.1014, syndrome 0x1234, features 0x8000000140000000"
	f, config := newFaulty(t, "none")
	config.EAL.Devices[0] += ",kek_file=vault/kek"
	f.greeting = strings.Join(private, " ")
	f.called = func() error { return fmt.Errorf("%s: %s", public, strings.Join(private, ": ")) }
	report := run(t, config)
	for _, text := range []string{report.String(), string(must(json.Marshal(report)))} {
		for _, word := range append(private, "project-x", ":1122", "db8", "203.0.113") {
			if strings.Contains(text, word) {
				t.Errorf("the report has %q", word)
			}
		}
		if !strings.Contains(text, public) {
			t.Errorf("the report lacks %q", public)
		}
	}
}

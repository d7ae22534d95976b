package esp

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

const (
	// reservation is how many sequence numbers the file vouches for in advance, and so how many a crash skips.
	reservation  = 1 << 24
	saveInterval = time.Second
)

// counters is all of a tunnel that must outlive the program.
//
// A packet's IV is its sequence number plus ivBase. The first IV of a run is beyond all that the file
// has vouched for, and no less than the time in nanoseconds, which grows faster than packets are sent.
// So an IV can repeat only if the file is lost or rolled back and the clock is set back as well.
type counters struct {
	sent    atomic.Uint64 // the last sequence number that was taken
	vouched atomic.Uint64 // the last that may be
	last    uint64        // the last that exists
	ivBase  uint64

	sync.Mutex // guards window
	window     window

	file       *os.File
	saved      state
	wake, stop chan struct{}
	saver      sync.WaitGroup
}

// state is the file's one line, which is rewritten in place and lies within a sector.
type state struct{ outSA, sent, iv, inSA, received uint64 }

const stateFormat = "gopmd-esp-1 out %016x sent %016x iv %016x in %016x received %016x"

func (s state) text() []byte {
	line := fmt.Appendf(nil, stateFormat, s.outSA, s.sent, s.iv, s.inSA, s.received)
	return fmt.Appendf(line, " crc %08x\n", crc32.ChecksumIEEE(line))
}

func parseState(text string) (s state, ok bool) {
	_, err := fmt.Sscanf(text, stateFormat, &s.outSA, &s.sent, &s.iv, &s.inSA, &s.received)
	return s, text == "" || err == nil && string(s.text()) == text
}

// fingerprint tells whether the file's numbers belong to an SA, and gives nothing of its key away.
func (sa SA) fingerprint() uint64 {
	h := sha256.New()
	h.Write(binary.BigEndian.AppendUint32([]byte("gopmd esp state"), sa.SPI))
	h.Write(sa.Key)
	return binary.BigEndian.Uint64(h.Sum(nil))
}

func (c *counters) open(config Config, log zerolog.Logger) error {
	if c.last = math.MaxUint32; config.ESN {
		c.last = math.MaxInt64
	}
	var file *os.File
	if config.StateFile != "" {
		var err error
		if file, c.saved, err = openState(config.StateFile); err != nil {
			return err
		}
	}
	s := &c.saved
	if out := config.Out.fingerprint(); s.outSA != out {
		s.outSA, s.sent = out, 0
	}
	if in := config.In.fingerprint(); s.inSA != in {
		s.inSA, s.received = in, 0
	}
	c.sent.Store(s.sent)
	c.ivBase = max(s.iv, uint64(max(time.Now().UnixNano(), 0))) - s.sent
	c.window.floor, c.window.top = s.received, s.received
	if c.file = file; file == nil {
		c.vouched.Store(c.last)
		return nil
	}
	c.wake, c.stop = make(chan struct{}, 1), make(chan struct{})
	if err := c.save(reservation); err != nil {
		return err
	}
	c.saver.Go(func() { c.keepSaving(log) })
	return nil
}

func openState(path string) (*os.File, state, error) {
	file, err := os.OpenFile(filepath.Clean(path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, state{}, fmt.Errorf("%w: name a state file in a folder that is writable and survives a reboot", err)
	}
	s, err := readState(file)
	if err != nil {
		return nil, s, errors.Join(fmt.Errorf("state file %q: %w", path, err), file.Close())
	}
	return file, s, nil
}

func readState(file *os.File) (state, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return state{}, errors.Join(errors.New("it is not a regular file"), err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return state{}, fmt.Errorf("cannot lock it (%w): stop the other program that uses it, or give each tunnel its own", err)
	}
	text, err := io.ReadAll(io.LimitReader(file, 512))
	if err != nil {
		return state{}, err
	}
	s, ok := parseState(string(text))
	if !ok {
		return s, errors.New("it is damaged, or another kind of file: name a new one, and change the keys at both ends")
	}
	folder, err := os.Open(filepath.Dir(file.Name())) // a new file's name must reach the disk too
	if err != nil {
		return s, err
	}
	return s, errors.Join(folder.Sync(), folder.Close())
}

// take returns the first of n sequence numbers, and how many of them may be used.
func (c *counters) take(n int) (first uint64, granted int) {
	for {
		sent := c.sent.Load()
		vouched := c.vouched.Load()
		left := vouched - min(sent, vouched)
		if left < reservation/2 && vouched < c.last {
			select {
			case c.wake <- struct{}{}:
			default:
			}
		}
		if some := min(uint64(n), left); c.sent.CompareAndSwap(sent, sent+some) {
			return sent + 1, int(some)
		}
	}
}

func (c *counters) keepSaving(log zerolog.Logger) {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for wake := c.wake; ; {
		select {
		case <-c.stop:
			return
		case <-wake:
		case <-ticker.C:
		}
		if err := c.save(reservation); err == nil {
			wake = c.wake
		} else if wake != nil {
			log.Error().Err(err).Msg("cannot save the state file: the tunnel will stop sending unless that is mended")
			wake = nil
		}
	}
}

// save vouches for so many more sequence numbers, once the disk has the record.
func (c *counters) save(ahead uint64) error {
	s := c.saved
	sent := c.sent.Load()
	s.sent = max(sent, min(sent+ahead, c.last))
	s.iv = c.ivBase + s.sent
	c.Lock()
	s.received = c.window.top
	c.Unlock()
	if s != c.saved {
		if _, err := c.file.WriteAt(s.text(), 0); err != nil {
			return err
		}
		if err := c.file.Sync(); err != nil {
			return err
		}
	}
	c.saved = s
	c.vouched.Store(min(s.sent, c.last))
	return nil
}

func (c *counters) close() error {
	if c.file == nil {
		return nil
	}
	close(c.stop)
	c.saver.Wait()
	c.vouched.Store(0)
	err := errors.Join(c.save(0), c.file.Close())
	c.file = nil
	return err
}

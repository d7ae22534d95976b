package capfile

import (
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// maxWindow is the most memory that the zstd program allows itself by default.
const maxWindow = 128 << 20

type decompressor func(io.Reader) (io.ReadCloser, error)

// decompressorFor returns nil unless a file with that start is compressed.
func decompressorFor(start string) decompressor {
	switch {
	case strings.HasPrefix(start, "\x1f\x8b\x08"):
		return func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }
	case strings.HasPrefix(start, "BZh"):
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }
	case start == "\x04\x22\x4d\x18":
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(lz4.NewReader(r)), nil }
	case start == "\x28\xb5\x2f\xfd" || start == "P*M\x18": // pzstd begins with a skippable frame
		return func(r io.Reader) (io.ReadCloser, error) {
			d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
			if err != nil {
				return nil, err
			}
			return d.IOReadCloser(), nil
		}
	}
	return nil
}

// unpacker lets a decompressor, which cannot resume after an error, read a
// source that may return ErrNotYet. The decompressor has a goroutine of its own,
// which runs only while Read waits for it. iter.Pull would do, were it not that
// workers are locked to their threads.
type unpacker struct {
	resume  chan struct{}
	results chan unpacked
	last    unpacked
}

type unpacked struct {
	data []byte
	err  error
}

// newUnpacker decompresses head and then source.
func newUnpacker(head []byte, source io.Reader, open decompressor) *unpacker {
	u := &unpacker{resume: make(chan struct{}), results: make(chan unpacked)}
	go func() {
		if _, wanted := <-u.resume; !wanted {
			return
		}
		err := u.run(io.MultiReader(bytes.NewReader(head), patient{source, u}), open)
		switch {
		case errors.Is(err, io.ErrUnexpectedEOF):
			err = fmt.Errorf("%w inside its compressed data", ErrCutOff)
		case err != io.EOF: //nolint:errorlint // io.Reader returns it bare
			err = fmt.Errorf("decompressing: %w", err)
		}
		u.yield(unpacked{err: err})
	}()
	return u
}

func (u *unpacker) run(packed io.Reader, open decompressor) error {
	plain, err := open(packed)
	if err != nil {
		return err
	}
	defer plain.Close()
	for buffer := make([]byte, readAhead); err == nil; {
		var n int
		if n, err = plain.Read(buffer); n > 0 && !u.yield(unpacked{data: buffer[:n]}) {
			return io.ErrClosedPipe
		}
	}
	return err
}

// yield answers Read and waits for the next call. It reports false after close.
func (u *unpacker) yield(result unpacked) bool {
	select {
	case u.results <- result:
	case <-u.resume: // closed, since Read has not been answered
		return false
	}
	_, wanted := <-u.resume
	return wanted
}

// patient is the source as the decompressor sees it.
type patient struct {
	source io.Reader
	u      *unpacker
}

func (s patient) Read(p []byte) (int, error) {
	for {
		if n, err := s.source.Read(p); !errors.Is(err, ErrNotYet) {
			return n, err
		}
		if !s.u.yield(unpacked{err: ErrNotYet}) {
			return 0, io.ErrClosedPipe
		}
	}
}

func (u *unpacker) Read(p []byte) (int, error) {
	if len(u.last.data) == 0 && (u.last.err == nil || errors.Is(u.last.err, ErrNotYet)) {
		u.resume <- struct{}{}
		u.last = <-u.results
	}
	n := copy(p, u.last.data)
	u.last.data = u.last.data[n:]
	return n, u.last.err
}

func (u *unpacker) close() { close(u.resume) }

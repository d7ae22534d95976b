package selftest

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

// Without a front end no ring runs, so there is nothing more to check.
var vdpaSuite = suite[*vdpa.Device]{classVDPA, openVDPA, nil}

// tempDir is a directory that closing removes.
type tempDir string

func (d tempDir) Close() error { return os.RemoveAll(string(d)) }

func openVDPA(s *step, rt *eal.Runtime) (*vdpa.Device, error) {
	if err := s.leaveAlone(s.target); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gopmd")
	if err != nil {
		return nil, err
	}
	// Attached before the device, it is closed after it.
	if _, err := rt.Attach("", tempDir(dir)); err != nil {
		return nil, errors.Join(err, tempDir(dir).Close())
	}
	d, err := vdpa.Open(rt, s.target.text(classVDPA), vdpa.Config{Socket: filepath.Join(dir, "vdpa")})
	if err != nil {
		return nil, err
	}
	s.note("driver %s, features %#x, %d pairs of rings", d.Driver(), d.Capabilities().Features, d.Capabilities().MaxQueues)
	return d, nil
}

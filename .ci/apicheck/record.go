package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// record holds the declarations of each package, by its folder in the module.
type record map[string][]byte

// suffix is not ".go", which would make the record part of the build.
const suffix = ".txt"

// readRecord returns an empty record if dir does not exist.
func readRecord(dir string) (record, error) {
	r, files := record{}, os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if folder, ours := strings.CutSuffix(name, suffix); ours && err == nil {
			r[folder], err = fs.ReadFile(files, name)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) && len(r) == 0 {
		return r, nil
	}
	return r, err
}

// replace writes r over the record that dir holds.
func (r record) replace(old record, dir string) (err error) {
	for folder := range old {
		if r[folder] == nil {
			err = errors.Join(err, os.Remove(filepath.Join(dir, folder+suffix)))
		}
	}
	for folder, text := range r {
		file := filepath.Join(dir, folder+suffix)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o777), os.WriteFile(file, text, 0o666))
	}
	return err
}

package mlx5regex

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

// A combined file holds a database for each of several engines. After this tag
// come little-endian words: the format's version, a count, and then before each
// database its target and size. See DPDK's mlx5_rxp.c.
var combinedTag = binary.LittleEndian.AppendUint64(nil, 0xff52544424a52475)

// targets has each engine's name in a combined file, by its regexp_version.
var targets = map[int]uint32{0: 0x07055254, 1: 0x00065254}

func readDatabase(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, prm.RegexMaxDatabase+1))
	if err == nil && len(data) == 0 {
		err = errors.New("the file is empty")
	}
	return data, err
}

// databaseFor picks an engine's database from a combined file. Any other file is
// one database, and opaque.
func databaseFor(file []byte, version int) ([]byte, error) {
	rest, combined := bytes.CutPrefix(file, combinedTag)
	if !combined {
		return file, nil
	}
	cutShort := errors.New("the combined database is cut short; compile or copy it again")
	if len(rest) < 8 {
		return nil, cutShort
	}
	format, count := binary.LittleEndian.Uint32(rest), binary.LittleEndian.Uint32(rest[4:])
	wanted, known := targets[version]
	if format != 1 || !known {
		return nil, fmt.Errorf("cannot choose from a combined database of version %d for an engine of version %d; compile for this adapter alone", format, version)
	}
	for rest = rest[8:]; count > 0; count-- {
		if len(rest) < 8 {
			return nil, cutShort
		}
		target, size := binary.LittleEndian.Uint32(rest), binary.LittleEndian.Uint32(rest[4:])
		if rest = rest[8:]; uint64(size) > uint64(len(rest)) {
			return nil, cutShort
		}
		if target == wanted && size > 0 {
			return rest[:size], nil
		}
		rest = rest[size:]
	}
	return nil, fmt.Errorf("the combined database has nothing for BlueField-%d; compile for it too", version+2)
}

// Load lends the database to each engine, which copies it.
func (d *device) Load(rules regexdev.RuleSet) error {
	if len(rules.Compiled) == 0 {
		return errors.New("the adapter cannot compile rules: add database=FILE to the device, or set Compiled, with the output of NVIDIA's rxpc (for the model, of mlx5sim.CompileRules)")
	}
	if len(rules.Compiled) > prm.RegexMaxDatabase {
		return fmt.Errorf("the database is over %d MiB: compile fewer rules", prm.RegexMaxDatabase>>20)
	}
	database, err := databaseFor(rules.Compiled, d.hca.Caps().Regex.Version)
	if err != nil {
		return err
	}
	block, err := d.memory.Alloc(len(database), hugepage.Options{Align: os.Getpagesize()})
	if err != nil {
		return err
	}
	memory := block.Bytes()[:copy(block.Bytes(), database)]
	key, err := d.hca.NewDirectKey(memory, mlx5.LocalWrite, mlx5.Strict)
	if err != nil {
		return errors.Join(err, block.Free())
	}
	err = d.program(key)
	if stuck := key.Close(); stuck != nil { // try again when the device closes
		d.parts = append(d.parts, mlx5.CloserFunc(block.Free), key)
		return errors.Join(err, stuck)
	}
	return errors.Join(err, block.Free())
}

func (d *device) program(key *mlx5.Key) error {
	for engine := range d.hca.Caps().Regex.Engines {
		in := prm.SetRegexIn.Command(prm.OpSetRegexParams, 0)
		prm.SetRegexEngine.Set(in, uint32(engine))
		prm.SetRegexSelectROF.Set(in, true)
		prm.SetRegexROFKey.Set(in, key.Value)
		prm.SetRegexROFSize.Set(in, uint32(key.Len))
		prm.SetRegexROFAddr.Set(in, key.Addr)
		if err := d.hca.Exec(in, prm.Out.New()); err != nil && engine > 0 {
			return fmt.Errorf("programming regex engine %d: %w; the engines now differ, so load rules again", engine, err)
		} else if err != nil {
			return fmt.Errorf("programming the regex engine: %w; check that the database was compiled for this device: by rxpc for hardware, by mlx5sim.CompileRules for the model", err)
		}
	}
	return nil
}

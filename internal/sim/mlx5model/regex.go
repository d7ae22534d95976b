package mlx5model

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/common/multiregex"
	"github.com/gopmd/gopmd/regexdev"
)

// The model's own database is this line, and then a line for each rule. The
// format of real engines is not published, so the model takes none of theirs.
const (
	ruleMark = "gopmd model rules, version 1: NOT A ROF, NOT FOR HARDWARE\n"
	ruleLine = "%d %d %d %q\n" // id, group, flags and pattern
)

// CompileRules returns a database that only the model takes.
func CompileRules(rules []regexdev.Rule) ([]byte, error) {
	if _, err := multiregex.Compile(rules); err != nil {
		return nil, err
	}
	database := []byte(ruleMark)
	for _, r := range rules {
		database = fmt.Appendf(database, ruleLine, r.ID, r.Group, r.Flags, r.Pattern)
	}
	return database, nil
}

func loadRules(database []byte) (*multiregex.Set, error) {
	lines, marked := bytes.CutPrefix(database, []byte(ruleMark))
	if !marked {
		return nil, errors.New("it is not in the model's own format, which mlx5sim.CompileRules makes")
	}
	var rules []regexdev.Rule
	for line := range bytes.Lines(lines) {
		var r regexdev.Rule
		if _, err := fmt.Sscanf(string(line), ruleLine, &r.ID, &r.Group, &r.Flags, &r.Pattern); err != nil {
			return nil, fmt.Errorf("line %d: %w", len(rules)+2, err)
		}
		rules = append(rules, r)
	}
	return multiregex.Compile(rules)
}

// regexEngines take jobs in turn, so a driver must program them all.
type regexEngines struct {
	scanners [16]*multiregex.Scanner // by engine; nil until it is programmed
	turn     uint32
	input    []byte
	output   [prm.RegexOutputSize]byte
}

func init() {
	addCommands(map[prm.Opcode]command{prm.OpSetRegexParams: {run: (*call).setRegexParams, in: prm.SetRegexIn.Size}})
	addRequest(QP, prm.WQEMMO, prm.OpmodRegex, (*Model).regexJob)
}

func (c *call) setRegexParams() {
	engines := prm.CapRegexpNumOfEngines.Get(c.caps.general())
	if engines == 0 {
		refuse(prm.StatusBadOpcode, "there is no regex engine")
	}
	engine, key := prm.SetRegexEngine.Get(c.in), prm.SetRegexROFKey.Get(c.in)
	address, size := prm.SetRegexROFAddr.Get(c.in), prm.SetRegexROFSize.Get(c.in)
	require(engine < engines, "there is no regex engine %d", engine)
	require(prm.SetRegexSelectROF.Get(c.in), "only the database can be set")
	require(size > 0 && size <= prm.RegexMaxDatabase, "the database has %d bytes", size)
	require(address%(1<<prm.PageShift) == 0, "the database at %#x does not start a page", address)
	k := find[*mkey](c, Mkey, key>>8)
	require(k.mode() == prm.AccessModeMTT, "the database's key is not direct")
	database := make([]byte, size)
	err := c.copyKey(key, address, database, localRead(prm.MkcPD.Get(k.context)))
	require(err == nil, "reading the database: %v", err)
	set, err := loadRules(database)
	require(err == nil, "the database is refused: %v", err)
	c.regex.scanners[engine] = set.NewScanner()
}

func (m *Model) regexJob(r *request) (err error) {
	caps, e, pd := m.caps.general(), &m.regex, r.queue.pd
	engines := prm.CapRegexpNumOfEngines.Get(caps)
	if engines == 0 || !prm.CapRegexpMMOSQ.Get(caps) && !lookUp[*qp](m, QP, r.queue.owner.id).mmo {
		return fail(prm.SyndromeLocalOperation, "this queue pair cannot reach a regex engine")
	}
	if len(r.body) != 3*prm.SegmentSize {
		return fail(prm.SyndromeLocalOperation, "a regex job has 4 segments, not %d", r.ctrl.Segments())
	}
	segments := prm.Array[prm.DataSeg](r.body)
	metadata, input, output := &segments[0], r.body[prm.SegmentSize:][:prm.SegmentSize], &segments[2]
	var control [8]byte
	copy(control[copy(control[:], r.ctrl.Immediate[:]):], metadata.ByteCount[:])
	if prm.RegexLittleEndian.Get(control[:]) || prm.RegexMode.Get(control[:]) != 0 {
		return fail(prm.SyndromeLocalOperation, "the model has only the default byte order and match mode")
	}
	var groups [4]uint16
	for i, subset := range prm.RegexSubsets {
		groups[i] = uint16(subset.Get(control[:]))
	}
	e.turn = (e.turn + 1) % engines
	if e.scanners[e.turn] == nil {
		return fail(prm.SyndromeLocalOperation, "regex engine %d has no rules", e.turn)
	}
	if e.input, err = m.gather(e.input[:0], input, pd, prm.RegexMaxLength); err != nil {
		return err
	}
	// One more than can be reported fills the count of those detected.
	matches, _ := e.scanners[e.turn].Scan(e.input, groups, prm.RegexMaxMatches+1)
	return m.answerJob(matches, metadata, output, pd)
}

func (m *Model) answerJob(matches []regexdev.Match, metadata, output *prm.DataSeg, pd uint32) error {
	size, buffer := prm.RegexMatch.Size, m.regex.output[:]
	count := min(len(matches), prm.RegexMaxMatches, int(output.ByteCount.Get()/uint32(size)))
	for i, match := range matches[:count] {
		tuple := buffer[i*size:]
		prm.RegexMatchRule.Set(tuple, match.Rule)
		prm.RegexMatchStart.Set(tuple, uint32(match.Start))
		prm.RegexMatchLength.Set(tuple, uint32(match.Length))
	}
	if err := m.copyKey(output.Key.Get(), output.Addr.Get(), buffer[:count*size], localWrite(pd)); err != nil {
		return err
	}
	buffer = buffer[:prm.RegexMetadataSize]
	clear(buffer)
	response := buffer[prm.RegexResponseAt:]
	prm.RegexMatchCount.Set(response, uint32(count))
	prm.RegexDetectedCount.Set(response, uint32(len(matches)))
	if count < len(matches) {
		prm.RegexStatus.Set(response, prm.RegexStatusMaxMatch)
	}
	return m.copyKey(metadata.Key.Get(), metadata.Addr.Get(), buffer, localWrite(pd))
}

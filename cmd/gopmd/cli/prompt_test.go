package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func readCommands(t *testing.T, text string) (string, error) {
	file := commandFile{path: filepath.Join(t.TempDir(), "commands")}
	testenv.Must(t, os.WriteFile(file.path, []byte(text), 0o600))
	err := file.read()
	var found []string
	for _, s := range file.statements {
		c, args, _ := findCommand(s.words)
		found = append(found, strings.ToLower(fmt.Sprint(c.syntax, args)))
	}
	return strings.Join(found, "; "), err
}

func TestCommandsAsPeopleSaveThem(t *testing.T) {
	const clean = "set promisc all off\nflow create 0 ingress pattern end\nstart tx_first 2\n"
	const want = "set promisc port on|off[all off]; flow create port rule...[0 ingress pattern end]; start tx_first n[2]"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	testenv.Must(t, err)
	for _, text := range []string{
		clean, wide, "\ufeff" + clean, strings.TrimSpace(clean), strings.ToUpper(clean),
		strings.ReplaceAll(clean, "\n", "\r\n\r\n"), strings.ReplaceAll(clean, " ", " \t\u00a0"), strings.ReplaceAll(clean, "\n", "# why \\\n  # more\n"),
		strings.ReplaceAll(clean, " ", " \\ \r\n  "), "testpmd> " + strings.ReplaceAll(clean, "\n", "\n testpmd> "),
	} {
		if got, err := readCommands(t, text); got != want || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestMistakesInACommandFile(t *testing.T) {
	for text, message := range map[string]string{
		"start\n\n# stop\nhalt\n":                     `commands:4: unknown command "halt"`,
		"show \\\nport statz all":                     `commands:1: unknown word "statz" after "show port": write one of info, stats, summary, xstats`,
		"set promisc 0":                               "add one of off, on",
		"flow create 0":                               "add RULE",
		"stop // now":                                 `unexpected word "//"`,
		"stop\nstart \\":                              "commands:2: the input ends after a backslash",
		"# a comment\rstart\r":                        "LF or CRLF",
		"s\x00t\x00":                                  "UTF-8",
		"stop\n" + strings.Repeat("x", 1<<17):         "commands:2: a command is longer than the limit of 64 KiB",
		strings.Repeat("flow \\\n", 1<<14):            "commands:1: a command is longer",
		strings.Repeat("#######\n", maxCommandFile/7): "limit of 16 MiB",
	} {
		_, err := readCommands(t, text)
		testenv.WantError(t, err, message)
	}
}

func TestTabCompletes(t *testing.T) {
	for line, want := range map[string]string{"sh": "show ", "show port X": "show port xstats ", "set promisc 0 of": "set promisc 0 off ",
		"flow create 0": "flow create 0 ", "st": "st|start  stop\n"} {
		listed := ""
		c := console{printf: func(format string, args ...any) { listed = "|" + fmt.Sprintf(format, args...) }}
		if got, at, _ := c.complete(line, len(line), '\t'); got+listed != want || at != len(got) {
			t.Errorf("%q: got %q at %d, want %q", line, got+listed, at, want)
		}
	}
}

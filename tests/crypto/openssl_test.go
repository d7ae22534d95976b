package crypto_test

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// oracle asks OpenSSL; see testdata/oracle.c.
type oracle func(kind rune, key, iv, aad, text []byte) []byte

func startOracle(t *testing.T) oracle {
	program := filepath.Join(t.TempDir(), "oracle")
	if output, err := exec.Command(testenv.Program(t, "cc", "gcc"), "-o", program, "testdata/oracle.c", "-lcrypto").CombinedOutput(); err != nil {
		testenv.Missing(t, fmt.Sprintf("needs OpenSSL's headers: apt-get install libssl-dev\n%s", output))
	}
	cmd := exec.Command(program)
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	t.Cleanup(func() {
		if err := errors.Join(in.Close(), cmd.Wait()); err != nil {
			t.Error(err)
		}
	})
	return func(kind rune, key, iv, aad, text []byte) []byte {
		line := string(kind)
		for _, field := range [][]byte{key, iv, aad, text} {
			if line += " " + hex.EncodeToString(field); len(field) == 0 {
				line += "-"
			}
		}
		must(fmt.Fprintln(in, line))
		return unhex(strings.TrimSpace(must(out.ReadString('\n'))))
	}
}

func TestAgainstOpenSSL(t *testing.T) {
	ask := startOracle(t)
	eachTarget(t, func(r *rig) {
		r.CompareRandom(func(a cryptodev.Algorithm, key, iv, aad, text []byte) []byte {
			return ask(map[cryptodev.Algorithm]rune{xts: 'x', gcm: 'g'}[a], key, iv, aad, text)
		})
	})
	if key := counting(72); !bytes.Equal(wrap(key), ask('w', counting(32), nil, nil, key)) {
		t.Error("a key with a tag wraps differently")
	}
}

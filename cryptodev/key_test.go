package cryptodev_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
)

func TestReadKeyFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	for text, problem := range map[string]string{
		"0badcafe":                  "",
		"\ufeff0BAD cafe\r\n\r\n":   "",
		" 0x0b:ad:\u00a0ca:\tfe":    "",
		"":                          "empty",
		"0badcaf":                   "7 digits",
		"0bad\ncafe§":               "line 2, column 5",
		"\xff\xfe0\x00b\x00":        "UTF-16",
		strings.Repeat("0bad", 2e3): "over 4096 bytes",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		key, err := cryptodev.ReadKeyFile(path)
		if problem == "" && !bytes.Equal(key, []byte{0x0b, 0xad, 0xca, 0xfe}) ||
			problem != "" && (err == nil || !strings.Contains(err.Error(), problem) || strings.Contains(err.Error(), "0bad")) {
			t.Errorf("%.20q: %x, %v", text, []byte(key), err)
		}
	}
}

func TestKeyGivenAsTheFileNameIsNotRepeated(t *testing.T) {
	key := strings.Repeat("0badcafe", 8)
	for _, name := range []string{key, key[1:], "0X" + key, key + "\r\n", key[:32] + "\n" + key[32:], strings.Repeat(key, 5), "C63K/cafe+qVEOlJ/3Y0bA==", "key=" + key, "cafe au lait"} {
		if _, err := cryptodev.ReadKeyFile(name); err == nil || strings.Contains(err.Error(), "cafe") {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestKeyMarshalsAsItsLength(t *testing.T) {
	if text, err := json.Marshal(cryptodev.Key("secret")); err != nil || string(text) != `"[6-byte key]"` {
		t.Error(string(text), err)
	}
}

package eal

import (
	"encoding/json"
	"testing"
)

func TestPrintable(t *testing.T) {
	const text = "µs ▇\t\x1b[2J\r\x7f\u009b\u202e\U000e0041\n"
	if got, want := Printable(text+"\x9b"), "µs ▇\t"+`\x1b[2J\r\u007f\u009b\u202e\udb40\udc41`+"\n"+`\x9b`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	encoded, _ := json.Marshal(text)
	var decoded string
	if err := json.Unmarshal([]byte(Printable(string(encoded))), &decoded); err != nil || decoded != text {
		t.Errorf("through JSON: %q, %v", decoded, err)
	}
}

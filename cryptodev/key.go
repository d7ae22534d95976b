package cryptodev

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gopmd/gopmd/internal/proto/keywrap"
)

// Key is secret bytes. It prints and marshals as its length alone, so that it
// cannot slip into a log. Use clear on it when it is no longer needed.
type Key []byte

// Format prints the key's length, whatever the verb.
func (k Key) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "[%d-byte key]", len(k)) }

// MarshalText returns what Format prints.
func (k Key) MarshalText() ([]byte, error) { return fmt.Append(nil, k), nil }

// WrapKey wraps key under kek, as in RFC 3394, for [SessionConfig.Wrapped].
// An AES-XTS key may have an 8-byte key tag after it.
func WrapKey(kek, key Key) (Key, error) { return keywrap.Wrap(kek, key) }

const (
	maxKeyFile = 4096
	hexDigits  = "0123456789abcdefABCDEF"
)

// ReadKeyFile reads a key written in hexadecimal, in a file of at most 4 KiB.
// Letter case, white space, colons, a leading 0x and a byte order mark do not
// matter. No error holds any of the file's contents, or the name of a file that
// cannot be opened.
func ReadKeyFile(path string) (Key, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the key file: %w (its name is not shown, as it may be the key itself: put that in a file, and name the file)", errors.Unwrap(err))
	}
	defer file.Close()
	text := make([]byte, maxKeyFile+1)
	defer clear(text)
	n, err := io.ReadFull(file, text)
	switch {
	case err == nil:
		err = fmt.Errorf("it is over %d bytes", maxKeyFile)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		var key Key
		if key, err = parseKey(text[:n]); err == nil {
			return key, nil
		}
	default:
		return nil, err
	}
	return nil, fmt.Errorf("key file %q: %w; it should hold the key alone, in hexadecimal, as ASCII or UTF-8", path, err)
}

// parseKey overwrites text.
func parseKey(text []byte) (Key, error) {
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is binary or UTF-16")
	}
	digits, line, column := text[:0], 1, 0
	for rest := text; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		rest = rest[size:]
		column++
		switch {
		case r == '\n':
			line, column = line+1, 0
		case strings.ContainsRune(hexDigits, r):
			digits = append(digits, byte(r))
		case (r == 'x' || r == 'X') && len(digits) == 1 && digits[0] == '0':
			digits = digits[:0]
		case !unicode.IsSpace(r) && r != ':' && r != '\ufeff':
			return nil, fmt.Errorf("line %d, column %d is not a hexadecimal digit", line, column)
		}
	}
	if len(digits) == 0 {
		return nil, errors.New("it is empty")
	}
	if len(digits)%2 != 0 {
		return nil, fmt.Errorf("it has %d digits, an odd number", len(digits))
	}
	key := make(Key, len(digits)/2)
	_, err := hex.Decode(key, digits)
	return key, err
}

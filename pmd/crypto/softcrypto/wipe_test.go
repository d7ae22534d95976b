package softcrypto

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Go may move its round keys to where Close misses them, so this finds them
// first, through any pointers, and looks at the same memory afterwards.
func TestCloseWipesRoundKeys(t *testing.T) {
	key := bytes.Repeat([]byte{0x5a}, 32)
	config := cryptodev.SessionConfig{Key: key, TagSize: 16}
	for algorithm, c := range map[cryptodev.Algorithm]cryptodev.Cipher{cryptodev.AESXTS: must(newXTS(config)), cryptodev.AESGCM: must(newLibraryGCM(config))} {
		copies := findKeys(reflect.ValueOf(c))
		if err := c.Close(); err != nil || len(copies) < 2 {
			t.Errorf("%v: %d copies were found, and closing gave %v", algorithm, len(copies), err)
		}
		for _, v := range copies {
			if !v.IsZero() {
				t.Errorf("%v: a %v is not wiped", algorithm, v.Type())
			}
		}
	}
}

// findKeys returns the arrays that start with the key's bytes or words.
func findKeys(v reflect.Value) (found []reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer || kind == reflect.Interface:
		return findKeys(v.Elem())
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			found = append(found, findKeys(field)...)
		}
	case kind == reflect.Array && v.Len() >= 16 && v.Index(0).CanUint() && byte(v.Index(0).Uint()) == 0x5a && byte(v.Index(3).Uint()) == 0x5a:
		return []reflect.Value{v}
	}
	return found
}

package softcrypto

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
)

// A later Go might keep round keys behind a pointer, where Close would miss
// them; so each cipher must be seen to hold the key's words before it is wiped.
func TestCloseWipesRoundKeys(t *testing.T) {
	d := &device{}
	key := bytes.Repeat([]byte{0x5a}, 32)
	g, _ := d.NewCipher(cryptodev.SessionConfig{Algorithm: cryptodev.AESGCM, Key: key, TagSize: 16})
	x, _ := d.NewCipher(cryptodev.SessionConfig{Algorithm: cryptodev.AESXTS, Key: key})
	held := []reflect.Value{reflect.ValueOf(g.(*gcm).aead), reflect.ValueOf(g.(*gcm).block), reflect.ValueOf(x.(*xts).data), reflect.ValueOf(x.(*xts).tweak)}
	for _, v := range held {
		if !holdsKey(v.Elem()) {
			t.Errorf("%v does not hold its key by value", v.Type())
		}
	}
	if g.Close() != nil || x.Close() != nil {
		t.Error("Close failed")
	}
	for _, v := range held {
		if !v.Elem().IsZero() {
			t.Errorf("%v is not wiped", v.Type())
		}
	}
}

func holdsKey(v reflect.Value) bool {
	if v.Kind() == reflect.Struct {
		for _, field := range v.Fields() {
			if holdsKey(field) {
				return true
			}
		}
	}
	return v.Kind() == reflect.Array && v.Len() >= 16 && v.Index(0).CanUint() && byte(v.Index(0).Uint()) == 0x5a && byte(v.Index(3).Uint()) == 0x5a
}

// Package keywrap is the AES key wrap of RFC 3394, and the wiping of the keys
// that Go's ciphers hold.
package keywrap

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// Overhead is how much longer wrapping makes a key.
const Overhead = 8

const (
	initialValue = "\xa6\xa6\xa6\xa6\xa6\xa6\xa6\xa6"
	passes       = 6
)

// Wrap encrypts key under kek.
func Wrap(kek, key []byte) ([]byte, error) {
	block, err := newCipher(kek, len(key))
	if err != nil {
		return nil, err
	}
	defer Wipe(block)
	out := slices.Concat([]byte(initialValue), key)
	for step := range passes * len(key) / 8 {
		mix(block.Encrypt, out, step)
		addStep(out, step)
	}
	return out, nil
}

// Unwrap undoes Wrap. The caller clears the result when it is done with it.
func Unwrap(kek, wrapped []byte) ([]byte, error) {
	block, err := newCipher(kek, len(wrapped)-Overhead)
	if err != nil {
		return nil, err
	}
	defer Wipe(block)
	out := slices.Clone(wrapped)
	for step := passes*(len(out)/8-1) - 1; step >= 0; step-- {
		addStep(out, step)
		mix(block.Decrypt, out, step)
	}
	if subtle.ConstantTimeCompare(out[:Overhead], []byte(initialValue)) != 1 {
		clear(out)
		return nil, errors.New("the wrapped key is damaged, or was wrapped under another key")
	}
	return out[Overhead:], nil
}

func newCipher(kek []byte, keySize int) (cipher.Block, error) {
	if keySize < 16 || keySize%8 != 0 {
		return nil, fmt.Errorf("a key of %d bytes cannot be wrapped: it must be 16 or more, in steps of 8", keySize)
	}
	if len(kek) != 16 && len(kek) != 24 && len(kek) != 32 {
		return nil, fmt.Errorf("the wrapping key has %d bytes: it needs 16, 24 or 32", len(kek))
	}
	return aes.NewCipher(kek)
}

// mix passes the check value and the word whose turn it is through the cipher.
func mix(crypt func(dst, src []byte), words []byte, step int) {
	word := words[8+step%(len(words)/8-1)*8:][:8]
	pair := slices.Concat(words[:8], word)
	crypt(pair, pair)
	copy(words, pair[:8])
	copy(word, pair[8:])
	clear(pair)
}

func addStep(words []byte, step int) {
	binary.BigEndian.PutUint64(words, binary.BigEndian.Uint64(words)^uint64(step+1))
}

// Wipe zeroes a cipher.Block or cipher.AEAD of the standard library. Those have
// no method for it, but each is a pointer to a struct that holds its round keys.
func Wipe[C any](c C) {
	v := reflect.ValueOf(c)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return
	}
	// An s390x without AES instructions keeps them a pointer further. An AEAD
	// shares those with the Block that it was made from.
	if f := v.Elem().FieldByName("fallback"); f.Kind() == reflect.Pointer && !f.IsNil() {
		reflect.NewAt(f.Type().Elem(), f.UnsafePointer()).Elem().SetZero()
	}
	v.Elem().SetZero()
}

// Package annex lets a package keep a value on another package's object, in place
// of a global variable, without that object exporting a name for it.
package annex

import "sync"

// Values makes an Owner of a struct that embeds it. Embed it through an
// unexported alias, so that it stays out of the struct's API.
type Values struct{ byType sync.Map }

func (v *Values) values() *Values { return v }

// Owner is an object that embeds Values.
type Owner interface{ values() *Values }

// Of returns the owner's one value of type T, which starts as zero. Any goroutine
// may call it; the value needs its own lock.
func Of[T any](owner Owner) *T {
	value, _ := owner.values().byType.LoadOrStore((*T)(nil), new(T))
	return value.(*T)
}

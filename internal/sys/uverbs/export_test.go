package uverbs

import "reflect"

// Private layouts, for the comparison with Linux's headers.
var (
	HeaderType = reflect.TypeFor[header]()
	AttrType   = reflect.TypeFor[attr]()
)

const SendRequestSize = sendRequestSize

package mlx5

import (
	"fmt"
	"reflect"
	"strings"
)

// String returns a line for each group, under the names that JSON has. A flag
// appears only if it is set.
func (c Capabilities) String() string {
	var text strings.Builder
	for field, group := range reflect.ValueOf(c).Fields() {
		if field.IsExported() {
			fmt.Fprintf(&text, "%-13s%s\n", field.Tag.Get("json"), describe(reflect.Indirect(group)))
		}
	}
	return text.String()
}

func describe(group reflect.Value) string {
	if !group.IsValid() {
		return "none"
	}
	var words []string
	for field, value := range group.Fields() {
		switch name := field.Tag.Get("json"); value.Kind() {
		case reflect.Bool:
			if value.Bool() {
				words = append(words, name)
			}
		case reflect.Array:
			for i := range value.Len() {
				words = append(words, fmt.Sprintf("%s%d=[%s]", name, i, describe(value.Index(i))))
			}
		default:
			words = append(words, fmt.Sprintf("%s=%v", name, value))
		}
	}
	if words == nil {
		return "none"
	}
	return strings.Join(words, " ")
}

package eal

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// settingSyntax runs to a comma that is not in a list such as [0,2-3].
	settingSyntax = regexp.MustCompile(`(?:\[[^][=]*\]|[^,])+`)

	busLayer    = regexp.MustCompile(`(?i)^(?:vdev[:=]|bus=vdev,name=|bus=pci,addr=|bus=auxiliary,name=)`)
	driverLayer = regexp.MustCompile(`/driver=[^,]*`)
)

// withoutLayers rewrites DPDK's BUS/CLASS/DRIVER form as NAME,KEY=VALUE. The
// driver's name is dropped, as that of the device or its PCI id decides.
func withoutLayers(text string) string {
	bus := busLayer.FindString(text)
	if text = text[len(bus):]; len(bus) <= len("vdev:") {
		return text
	}
	return strings.Replace(driverLayer.ReplaceAllString(text, ""), "/class=", ",class=", 1)
}

// runsOn reports whether a value has swallowed a setting of key, for want of a comma.
// A file's name may hold an =, so any key but a secret's must follow a space or semicolon.
func runsOn(value, key string) bool {
	syntax := `(?i)[\s;]%s\s*=`
	if secretKey.MatchString(key) {
		syntax = `(?i).%s\s*=`
	}
	return strings.Contains(value, "=") && regexp.MustCompile(fmt.Sprintf(syntax, regexp.QuoteMeta(key))).MatchString(value)
}

const notShown = "(not shown in case it is secret)"

var (
	plainKey  = regexp.MustCompile(`^[a-z]{1,16}[0-9]?([_-][a-z0-9]{1,16})*$`)
	secretKey = regexp.MustCompile(`secret|token|password|key$`)

	errMalformed = errors.New("it is malformed; give one value, and a comma before the next key")
)

// plainValue reports whether an error may repeat a value: it is shorter than a
// 128-bit key in base64, and has not run into the next setting.
func plainValue(key, value string) bool {
	const longest = 20
	return len(value) <= longest && !strings.ContainsAny(value, " \t;=") && !secretKey.MatchString(key) && !secretKey.MatchString(strings.ToLower(value))
}

// badValue describes a value that a driver has refused for the given reason.
func badValue(key, value string, reason error) error {
	if plainValue(key, value) {
		return fmt.Errorf("%s=%q: %w", key, value, reason)
	}
	if _, next, ranOn := strings.Cut(value, "="); ranOn && next != "" && strings.Contains(reason.Error(), "="+next[:1]) {
		reason = errMalformed
	}
	return fmt.Errorf("the value of %s %s: %w", key, notShown, reason)
}

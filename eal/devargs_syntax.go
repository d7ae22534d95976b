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
	// runOn finds a key inside the value before it, where a comma was left out.
	runOn = regexp.MustCompile(`[\s;]([\w-]+)\s*=`)

	busLayer    = regexp.MustCompile(`(?i)^(?:vdev[:=]|bus=vdev,name=|bus=pci,addr=)`)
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
	return len(value) <= longest && !strings.ContainsAny(value, " \t;=") && !secretKey.MatchString(key)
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

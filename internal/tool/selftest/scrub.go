package selftest

import (
	"cmp"
	"net/netip"
	"os"
	"os/user"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// scrubber takes what is private out of errors and logs, whose words are the
// drivers' and the kernel's.
type scrubber struct {
	words *regexp.Regexp // names, and values from the command line; nil if none
}

var (
	// An interface called enx or wlx has its MAC address in its name.
	macAddress = regexp.MustCompile(`(?i)\b[0-9a-f]{2}([:-][0-9a-f]{2}){5,}\b|\b(enx|wlx)[0-9a-f]{12}\b`)
	// A number with 0x is a register or a set of features, and stays.
	secret    = regexp.MustCompile(`(?i)\b[0-9a-f]{4}(:[0-9a-f]{4}){3}\b|\b[0-9a-f]{16,}\b|\b0x[0-9a-f]{17,}\b`)
	ipv4      = regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}\b`)
	maybeIPv6 = regexp.MustCompile(`(?i)(\b[0-9a-f]{1,4}|:)(:[0-9a-f]{0,4}){1,7}(\.\d+){0,3}`)
	filePath  = regexp.MustCompile(`(^|[\s"'=(])/[^\s"':,;)]+`)
	// A stack trace's file is under its module's path if the build had -trimpath.
	goFile    = regexp.MustCompile(`\S*/([^\s/]+\.go:\d)`)
	plainWord = regexp.MustCompile(`(?i)^(\d{0,5}|on|off|yes|no|true|false)$`)
)

// publicKeys are the device keys whose values are a driver's own words.
var publicKeys = []string{"class", "profile", "chip", "algo", "mode", "role", "representor"}

func newScrubber(devices []string) scrubber {
	hostName, _ := os.Hostname() // an unknown name cannot get into a message either
	short, _, _ := strings.Cut(hostName, ".")
	words := []string{hostName, short, os.Getenv("USER"), os.Getenv("LOGNAME"), os.Getenv("SUDO_USER")}
	if u, err := user.Current(); err == nil {
		words = append(words, u.Username)
	}
	for _, device := range devices {
		for _, setting := range strings.FieldsFunc(device, func(r rune) bool { return r == ',' || r == ';' }) {
			key, value, _ := strings.Cut(setting, "=")
			if value = strings.TrimSpace(value); !plainWord.MatchString(value) && !slices.Contains(publicKeys, strings.ToLower(strings.TrimSpace(key))) {
				words = append(words, value)
			}
		}
	}
	// Remedies speak of root, which names nobody.
	words = slices.DeleteFunc(words, func(word string) bool { return word == "" || word == "root" })
	if len(words) == 0 {
		return scrubber{}
	}
	slices.SortFunc(words, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for i, word := range words {
		words[i] = edge(word[0]) + regexp.QuoteMeta(strings.ToValidUTF8(word, "\uFFFD")) + edge(word[len(word)-1])
	}
	return scrubber{regexp.MustCompile("(?i)" + strings.Join(words, "|"))}
}

// edge keeps a word that starts or ends with c from matching inside a longer one.
func edge(c byte) string {
	if c < unicode.MaxASCII && (unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c))) {
		return `\b`
	}
	return ""
}

// names is for a version, which may look like an address.
func (s scrubber) names(text string) string {
	if s.words == nil {
		return text
	}
	return s.words.ReplaceAllLiteralString(text, "<private>")
}

func (s scrubber) text(text string) string {
	text = goFile.ReplaceAllString(text, "$1")
	text = macAddress.ReplaceAllLiteralString(text, "<mac>")
	text = maybeIPv6.ReplaceAllStringFunc(text, func(found string) string {
		for _, address := range []string{found, strings.TrimSuffix(found, ":")} {
			if _, err := netip.ParseAddr(address); err == nil {
				return "<ip>" + found[len(address):]
			}
		}
		return found
	})
	text = ipv4.ReplaceAllLiteralString(text, "<ip>")
	text = secret.ReplaceAllLiteralString(text, "<hex>")
	text = filePath.ReplaceAllStringFunc(s.names(text), hidePath)
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// hidePath keeps the system's own paths, and the file names of a stack trace.
func hidePath(found string) string {
	before, name, _ := strings.Cut(found, "/")
	top, _, _ := strings.Cut(name, "/")
	switch {
	case slices.Contains([]string{"sys", "proc", "dev", "etc"}, top) && !strings.HasPrefix(name, "dev/shm"):
		return found
	case path.Ext(name) == ".go":
		return before + path.Base(name)
	}
	return before + "<path>"
}

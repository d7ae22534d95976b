// Package cgroup reads the limits of the process's control groups, in v2 and v1. The
// limits of the ancestors that it can see count too.
package cgroup

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Files returns the text of the file at an absolute path, without the white space around
// it. A file that cannot be read is "", and so sets no limit.
type Files func(path string) string

// Under returns the Files of a root directory.
func Under(root fs.FS) Files {
	return func(path string) string {
		data, _ := fs.ReadFile(root, path[1:])
		return strings.TrimSpace(string(data))
	}
}

// Dirs lists the process's cgroup and its visible ancestors, in each
// hierarchy that can hold a controller.
func (read Files) Dirs(controller string) []string {
	memberships := read("/proc/self/cgroup")
	mounts := read("/proc/self/mountinfo")
	var dirs []string
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3) // ID:controllers:path
		if len(fields) != 3 || (fields[1] != "" && !lists(fields[1], controller)) {
			continue
		}
		top, below, ok := findCgroupMount(mounts, fields[2], controller, fields[1] == "")
		if !ok {
			continue
		}
		for ; below != "/"; below = path.Dir(below) {
			dirs = append(dirs, path.Join(top, below))
		}
		dirs = append(dirs, top)
	}
	return dirs
}

func lists(commaList, controller string) bool {
	return slices.Contains(strings.Split(commaList, ","), controller)
}

// findCgroupMount returns the mount point that shows a cgroup, and the
// cgroup's path from there, which starts with a slash.
func findCgroupMount(mountinfo, cgroup, controller string, v2 bool) (top, below string, ok bool) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mountinfo) {
		// ID parent device root point options... - type source options
		before, after, _ := strings.Cut(line, " - ")
		place, kind := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(kind) < 3 {
			continue
		}
		if (v2 && kind[0] == "cgroup2") || (!v2 && kind[0] == "cgroup" && lists(kind[2], controller)) {
			root := strings.TrimSuffix(unescape.Replace(place[3]), "/")
			if rest, found := strings.CutPrefix(cgroup+"/", root+"/"); found {
				return unescape.Replace(place[4]), path.Clean("/" + rest), true
			}
		}
	}
	return "", "", false
}

// Field returns the number that follows name at the start of a line.
func Field(lines, name string) (int64, bool) {
	for line := range strings.Lines(lines) {
		if rest, ok := strings.CutPrefix(line, name); ok {
			word, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(word, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

// Sum adds up some fields, of which any may be absent.
func Sum(lines string, names ...string) (total int64) {
	for _, name := range names {
		n, _ := Field(lines, name)
		total += n
	}
	return total
}

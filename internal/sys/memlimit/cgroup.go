package memlimit

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// CgroupDirs lists the process's cgroup and its visible ancestors, in each
// hierarchy that can hold a controller.
func CgroupDirs(root fs.FS, controller string) []string {
	memberships := text(root, "/proc/self/cgroup")
	mounts := text(root, "/proc/self/mountinfo")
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

package guest

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// initScript sets the guest up, runs /script, and reports its status. Its
// arguments are the set-up commands, the shell, and statusMark.
const initScript = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root ` + insideVariable + `=1
mkdir -p /proc /sys /tmp /run /root /usr /etc /var/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
exec </dev/ttyS0 >/dev/ttyS0 2>&1
stty raw -echo 115200
(
set -e
mkdir /dev/shm /dev/hugepages
mount -t hugetlbfs huge /dev/hugepages
ln -s /run /var/run
echo root:x:0:0::/root:/bin/sh >/etc/passwd
ip link set lo up
%s
cd /tmp
exec %s -e /script
)
printf '%s%%d\n' $?
exec sleep 86400
`

const mountUsr = `mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 usr /usr
ln -s usr/lib usr/lib64 usr/sbin /
PATH=/usr/sbin:/usr/bin:/bin
`

// FewDPDKDrivers returns shell commands after which the DPDK under root loads only the drivers that
// guests use. Loading them all takes an emulated CPU many seconds. It can still link to the rest.
func FewDPDKDrivers(root string) string {
	return `for plugins in ` + root + `/usr/lib/x86_64-linux-gnu/dpdk/pmds-*; do
	[ -d $plugins ] || continue
	/bin/mkdir -p /all$plugins; /bin/mount --bind $plugins /all$plugins; /bin/mount -t tmpfs -o mode=755 few $plugins
	/bin/ln -s /all$plugins/*.so.?? $plugins
	for driver in bus_pci bus_vdev bus_auxiliary mempool_ring net_ena net_gve net_iavf net_ixgbe net_mlx5 net_virtio net_vmxnet3 net_e1000; do
		echo /all$plugins/librte_$driver.so
	done | /bin/xargs /bin/sh -c '/bin/ln -s "$@" $0' $plugins
done
`
}

// kernel is a directory that .ci/fetch-guest has filled.
type kernel struct{ dir, release string }

// Dir returns the directory that the fetch scripts in .ci fill.
func Dir() string {
	user, _ := os.UserCacheDir() // without one, nothing is found there
	return cmp.Or(os.Getenv("GOPMD_GUEST_DIR"), filepath.Join(user, "gopmd", "guest"))
}

func findKernel(t testing.TB, series string) kernel {
	t.Helper()
	dir := filepath.Join(Dir(), series)
	release, err := os.ReadFile(filepath.Join(dir, "release"))
	if err != nil {
		testenv.Missing(t, fmt.Sprintf("needs a guest kernel in %s: run .ci/fetch-guest %s", dir, series))
	}
	return kernel{dir, strings.TrimSpace(string(release))}
}

// image is the files of an initramfs, by absolute path.
type image map[string][]byte

func buildImage(t testing.TB, c Config, k kernel, script string) image {
	t.Helper()
	busybox := testenv.Program(t, "busybox", "busybox-static")
	if !runsInGuest(busybox) {
		testenv.Missing(t, "needs a static busybox for amd64: apt-get install busybox-static")
	}
	files := image{"/bin/busybox": read(t, busybox), "/script": []byte(script)}
	setUp, shell := files.addModules(t, k, c.modules()), "sh"
	if c.HostUsr {
		// Busybox's shell would prefer its own commands to those in PATH.
		setUp, shell = append(setUp, mountUsr+FewDPDKDrivers("")), "/usr/bin/dash"
		wanted, _ := filepath.Glob("/etc/libibverbs.d/*") // the pattern is well formed
		for _, name := range append(wanted, "/etc/ld.so.cache") {
			files[name] = read(t, name)
		}
	}
	files["/init"] = fmt.Appendf(nil, initScript, strings.Join(setUp, "\n"), shell, statusMark)
	for _, program := range c.Programs {
		files["/bin/"+path.Base(program)] = build(t, testenv.ModuleRoot(), "build", program)
	}
	maps.Copy(files, c.Data)
	return files
}

// addModules returns the commands that load the modules which it adds.
func (files image) addModules(t testing.TB, k kernel, modules []string) (commands []string) {
	t.Helper()
	modprobe := "/sbin/modprobe" // not in an ordinary user's PATH
	if _, err := os.Stat(modprobe); err != nil {
		modprobe = testenv.Program(t, "modprobe", "kmod")
	}
	for _, module := range modules {
		args := append([]string{"-C", os.DevNull, "-d", k.dir, "-S", k.release, "--show-depends"}, strings.Fields(module)...)
		for line := range strings.Lines(string(output(t, exec.Command(modprobe, args...)))) {
			source, parameters, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "insmod "), " ")
			name := "/modules/" + strings.TrimSuffix(filepath.Base(source), ".xz")
			if source == "builtin" || files[name] != nil {
				continue
			}
			if strings.HasSuffix(source, ".xz") {
				files[name] = output(t, exec.Command(testenv.Program(t, "xz", "xz-utils"), "-dc", source))
			} else {
				files[name] = read(t, source)
			}
			commands = append(commands, "insmod "+name+" "+parameters)
		}
	}
	return commands
}

// runsInGuest reports whether a program is for amd64 and needs no libraries.
func runsInGuest(program string) bool {
	f, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Machine == elf.EM_X86_64 && !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// build runs "go build" or "go test -c" for the guest, and returns the program.
func build(t testing.TB, dir, verb, pkg string) []byte {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	cmd := exec.Command("go", append(strings.Fields(verb), "-race=false", "-ldflags=-s -w", "-o", program, pkg)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64", "GOAMD64=v1")
	output(t, cmd)
	return read(t, program)
}

func output(t testing.TB, cmd *exec.Cmd) []byte {
	t.Helper()
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &complaints)
	}
	return out
}

func read(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// archive returns the files in cpio's "newc" format, uncompressed. See
// Documentation/driver-api/early-userspace/buffer-format.rst in Linux.
func (files image) archive() []byte {
	var out []byte
	pad := func() { out = append(out, make([]byte, -len(out)&3)...) }
	add := func(name string, mode int, data []byte) {
		out = append(out, "070701"...)
		for _, field := range [13]int{1: mode, 4: 1, 6: len(data), 11: len(name) + 1} { // 4 is the link count
			out = fmt.Appendf(out, "%08x", field)
		}
		out = append(append(out, name...), 0)
		pad()
		out = append(out, data...)
		pad()
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		for i := 1; i < len(name); i++ {
			if name[i] == '/' {
				add(name[1:i], unix.S_IFDIR|0o755, nil) // a directory may be repeated
			}
		}
		add(name[1:], unix.S_IFREG|0o755, files[name])
	}
	add("TRAILER!!!", 0, nil)
	return out
}

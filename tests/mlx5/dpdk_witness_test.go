package mlx5_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// These tests give DPDK 24.11's drivers and ours the same jobs on the model, through
// mlx5_ib. They check the results, and compare what each side sent to the adapter.

func TestDPDKCrypto(t *testing.T)   { compareWithDPDK(t, "xts", "wrapped", "gcm") }
func TestDPDKRegex(t *testing.T)    { compareWithDPDK(t, "regex") }
func TestDPDKVDPA(t *testing.T)     { compareWithDPDK(t, "vdpa") }
func TestDPDKEthernet(t *testing.T) { compareWithDPDK(t, "eth") }

// witnessed is what the one guest saw, which the first of those tests boots.
var witnessed struct {
	output      string
	transcripts map[string]*transcript // by side and job
}

func compareWithDPDK(t *testing.T, jobs ...string) {
	if guest.Inside() {
		runDPDKJobs(t)
		return
	}
	if witnessed.output == "" {
		bootDPDKGuest(t)
	}
	for _, job := range jobs {
		t.Run(job, func(t *testing.T) {
			theirs, ours := witnessed.transcripts[byDPDK+" "+job], witnessed.transcripts[byUs+" "+job]
			if !regexp.MustCompile(`--- PASS: \w+/`+job+` `).MatchString(witnessed.output) || theirs == nil || ours == nil {
				t.Fatalf("the job failed in the guest:\n%s", witnessed.output)
			}
			for side, s := range map[string]*transcript{byDPDK: theirs, byUs: ours} {
				if len(s.complaints) > 0 {
					t.Errorf("the model objects to %s: %q", side, s.complaints)
				}
			}
			checkDifferences(t, job, theirs, ours)
		})
	}
}

func runDPDKJobs(t *testing.T) {
	defer fmt.Println(questionMark + "quit")
	answers := bufio.NewReader(os.Stdin)
	for _, job := range dpdkJobs {
		t.Run(job.name, func(t *testing.T) {
			rt, err := eal.Init(eal.Config{})
			g := &uverbsGuest{T: t, rt: rt, address: pciproxy.Address(0), answers: answers}
			g.keep(rt, err)
			job.run(g)
		})
	}
}

// buildDPDKJobs links the C program to the libraries of a tree that the guest has at /dpdk.
func buildDPDKJobs(t *testing.T, tree string) []byte {
	const libraries = "/usr/lib/x86_64-linux-gnu"
	program := filepath.Join(t.TempDir(), "dpdk_jobs")
	args := []string{
		"-o", program, "testdata/dpdk_jobs.c", "-mssse3", "-DALLOW_EXPERIMENTAL_API", "-I" + tree + "/include", "-include", "rte_config.h",
		"-Wl,--no-as-needed,--allow-shlib-undefined,--disable-new-dtags,-rpath=/dpdk" + libraries + ",-dynamic-linker=/dpdk" + libraries + "/ld-linux-x86-64.so.2",
	}
	for name := range strings.FieldsSeq("eal mbuf mempool mempool_ring cryptodev regexdev vhost ethdev crypto_mlx5 regex_mlx5 vdpa_mlx5 net_mlx5") {
		args = append(args, tree+libraries+"/librte_"+name+".so.25")
	}
	if out, err := exec.Command(testenv.Program(t, "gcc", "gcc"), args...).CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
	return []byte(headerText(t, program))
}

func bootDPDKGuest(t *testing.T) {
	tree := filepath.Join(guest.Dir(), "dpdk-24.11")
	if testing.Short() {
		t.Skip("booting a guest is slow; run without -short")
	}
	if _, err := os.Stat(tree + "/include"); err != nil || runtime.GOARCH != "amd64" {
		testenv.Missing(t, "DPDK 24.11 is missing: run .ci/fetch-dpdk, on amd64")
	}
	plain, plainErr := mlx5model.New(mlx5model.Config{Profile: "bf3", Loopback: true, MAC: wireMAC})
	wrapped, err := mlx5model.New(mlx5model.Config{Profile: "cx6dx", WrappedKeys: true})
	testenv.Must(t, plainErr, err)
	config := guest.Config{
		Modules: []string{mlx5Core, "ib_uverbs", "mlx5_ib", "virtio_pci", "9pnet_virtio", "9p"}, Hugepages: 64, Timeout: 10 * time.Minute,
		Data: map[string][]byte{"/bin/dpdk_jobs": buildDPDKJobs(t, tree)}, KernelArgs: []string{"ipv6.disable=1"}, // or Linux sends frames of its own
		Args: []string{"-fsdev", "local,id=dpdk,security_model=none,readonly=on,path=" + tree, "-device", "virtio-9p-pci,fsdev=dpdk,mount_tag=dpdk,addr=0x1d"},
	}
	recorder := newRecorder(plain, wrapped)
	pciproxy.Attach(t, &config, plain, wrapped)
	g := guest.StartTest(t, config, "chmod 755 /; mkdir -p /dpdk /var/run; mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 dpdk /dpdk; ip link set eth0 up")
	witnessed.transcripts = map[string]*transcript{}
	for asked := 1; ; asked++ {
		g.Expect(questionMark)
		g.Expect("\n")
		question, _, _ := strings.Cut(strings.Split(g.Output(), questionMark)[asked], "\n")
		switch verb, name, _ := strings.Cut(question, " "); verb {
		case "begin":
			recorder.begin()
		case "keys":
			recorder.noteKeys()
		case "end":
			witnessed.transcripts[name] = recorder.end()
		default:
			output, _, err := g.Result()
			testenv.Must(t, err)
			witnessed.output = questionLine.ReplaceAllString(output, "")
			t.Log("in the guest:\n" + witnessed.output)
			return
		}
		g.Send("true")
	}
}

package vfio

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// These checks are that a device without an IOMMU writes to no memory but ours. Each
// has a control that goes without the protection, and must go wrong.

const hugeSize = 2 << 20

// frame returns the physical address at which memory is now.
func frame(memory []byte) uint64 {
	memory[hugeSize-1]++ // a page that has moved may need a fault to come back
	pagemap := must(os.Open("/proc/self/pagemap"))
	defer pagemap.Close()
	entry := make([]byte, 8)
	must(pagemap.ReadAt(entry, int64(shm.Addr(memory)/4096*8)))
	return binary.NativeEndian.Uint64(entry) & (1<<55 - 1) * 4096
}

// lockedPage is a hugepage that is locked, but not pinned.
func lockedPage(t *testing.T) *hugepage.Block {
	block := must(must(hugepage.New(hugepage.Config{Policy: hugepage.Require})).Alloc(hugeSize, hugepage.Options{}))
	testenv.Must(t, unix.Mlock(block.Bytes()))
	return block
}

func checkMoves(t *testing.T) {
	testenv.Eventually(t, "earlier checks' pages are back", allFree)
	shell(t, 0, "gopmd hugepages reserve 0; gopmd hugepages reserve 16") // these come from the memory that can go offline
	rt := start(t, eal.Config{})
	e := must(openEdu(rt, guestEdu))
	defer func() { testenv.Must(t, e.Close()) }()
	pinned := []*hugepage.Block{must(rt.Memory().Alloc(hugeSize, hugepage.Options{}))}
	without(unix.CAP_NET_RAW, func() { // which leaves io_uring
		pinned = append(pinned, must(rt.Memory().Alloc(hugeSize, hugepage.Options{})))
	})
	shell(t, 0, fmt.Sprintf("ls -l /proc/%d/fd", os.Getpid()), "io_uring")
	control := lockedPage(t)

	// The kernel refuses some of these, and the addresses tell what came of them.
	linux := host.Linux{}
	offline := func(address uint64) {
		const blockSize = 128 << 20
		state := fmt.Sprintf("/sys/devices/system/memory/memory%d/state", address/blockSize)
		if zone, _ := host.ReadText(linux, strings.Replace(state, "state", "valid_zones", 1)); zone == "Movable" {
			testenv.Must(t, linux.WriteFile(state, []byte("offline")), linux.WriteFile(state, []byte("online_movable")))
		}
	}
	migrate := func(address uint64) {
		nodes := mapPages(t, 1, unix.PROT_READ|unix.PROT_WRITE)
		if nodes[0], nodes[8] = 1, 2; address/(512<<20) == 1 { // from and to
			nodes[0], nodes[8] = 2, 1
		}
		_, _, _ = unix.Syscall6(unix.SYS_MIGRATE_PAGES, 0, 64, shm.Addr(nodes), shm.Addr(nodes[8:]), 0, 0)
	}
	retire := func(address uint64) {
		_ = linux.WriteFile("/sys/devices/system/memory/soft_offline_page", fmt.Appendf(nil, "%#x", address))
	}
	for i, move := range []func(uint64){offline, migrate, retire} {
		before := frame(control.Bytes())
		if move(before); frame(control.Bytes()) == before {
			t.Errorf("move %d leaves even a page that is not pinned at %#x", i, before)
		}
		for _, block := range pinned {
			if move(block.IOVA(0)); frame(block.Bytes()) != block.IOVA(0) {
				t.Fatalf("move %d took a page from %#x to %#x", i, block.IOVA(0), frame(block.Bytes()))
			}
		}
	}
	shell(t, 0, "echo 1 >/proc/sys/vm/compact_memory") // in a child, so this is a fork too
	copy(pinned[0].Bytes(), message)
	e.copy(t, pinned[0].IOVA(0), pinned[1].IOVA(0), len(message))
	if got := pinned[1].Bytes()[:len(message)]; string(got) != message {
		t.Errorf("DMA gave %q", got)
	}
	testenv.Must(t, pinned[0].Free(), pinned[1].Free(), control.Free())
}

// The receive registers of an e1000, from Linux's e1000_hw.h. QEMU's cannot be reset
// by the kernel, and keeps its ring while bus mastering is off.
const (
	e1000Control, e1000Base, e1000Length, e1000Head, e1000Tail = 0x100, 0x2800, 0x2808, 0x2810, 0x2818

	e1000ReceiveBroadcasts = 0x8002
	e1000Descriptors       = 4096
	e1000Status            = 12 // in a descriptor of 16 bytes
)

const victimVariable = "GOPMD_TEST_VICTIM"

// broadcast has Linux send a frame to the guest's own hub.
func broadcast() {
	conn := must(net.Dial("udp", "198.18.0.255:9"))
	defer conn.Close()
	must(conn.Write([]byte(message)))
}

// beVictim is the process that checkKill kills, while an e1000 is receiving for it.
func beVictim(t *testing.T) {
	rt := start(t, eal.Config{})
	nic := must(vfio.Open(rt, guestE1000))
	registers := must(nic.BAR(0)).Registers(binary.LittleEndian)
	registers.Write32(e1000Control, 0)
	testenv.Must(t, nic.SetBusMaster(true))
	// Having a later descriptor than the device, this memory would be released first.
	ring := must(rt.Memory().Alloc(hugeSize, hugepage.Options{}))
	if os.Getenv(victimVariable) == "control" {
		lockedPage(t)
	}
	for i := range e1000Descriptors {
		binary.LittleEndian.PutUint64(ring.Bytes()[16*i:], ring.IOVA(hugeSize/2))
	}
	for register, value := range map[int]uint32{
		e1000Base: uint32(ring.IOVA(0)), e1000Length: 16 * e1000Descriptors, e1000Head: 0, e1000Tail: e1000Descriptors - 1,
	} {
		registers.Write32(register, value)
	}
	registers.Write32(e1000Control, e1000ReceiveBroadcasts)
	testenv.Eventually(t, "a frame arrives", func() bool { broadcast(); return ring.Bytes()[e1000Status] != 0 })
	fmt.Println("receiving")
	time.Sleep(time.Hour)
}

func hugepageCount(name string) int {
	return must(strconv.Atoi(must(host.ReadText(host.Linux{}, "/sys/kernel/mm/hugepages/hugepages-2048kB/"+name+"_hugepages"))))
}

func allFree() bool { return hugepageCount("free") == hugepageCount("nr") }

// kill runs a victim and kills it. It reports whether the kernel freed a hugepage
// before it stopped the device.
func kill(t *testing.T, mode string) (freedFirst bool) {
	testenv.Eventually(t, "earlier checks' pages are back", allFree)
	victim := exec.Command(must(os.Executable()), "-test.run=^TestWithoutIOMMU$")
	victim.Env, victim.Stderr = append(os.Environ(), victimVariable+"="+mode), os.Stderr
	output := bufio.NewReader(must(victim.StdoutPipe()))
	testenv.Must(t, victim.Start())
	if line, _ := output.ReadString('\n'); line != "receiving\n" {
		rest, _ := output.ReadString(0)
		t.Fatalf("the victim said %s%s", line, rest)
	}
	refuses(t, start(t, eal.Config{}), guestE1000, "another process")
	shell(t, 0, "echo >/sys/kernel/tracing/trace")
	testenv.Must(t, victim.Process.Kill())
	_ = victim.Wait() // it was killed
	testenv.Eventually(t, "the victim's pages are back", allFree)
	trace := string(must(os.ReadFile("/sys/kernel/tracing/trace")))
	stopped, freed := strings.Index(trace, " stopped: "), strings.Index(trace, " freed: ")
	if stopped < 0 || freed < 0 {
		t.Fatalf("the kernel's trace lacks an event:\n%s", trace)
	}
	return freed < stopped
}

func checkKill(t *testing.T) {
	shell(t, 0, `cd /sys/kernel/tracing
		printf 'p:stopped pci_clear_master\np:freed free_huge_folio\n' >kprobe_events; echo 1 >events/kprobes/enable`)
	defer shell(t, 0, "cd /sys/kernel/tracing; echo 0 >events/kprobes/enable; echo >kprobe_events")
	if !kill(t, "control") {
		t.Error("even a page that is not pinned outlasts the DMA")
	}
	if kill(t, "pinned") {
		t.Error("a page was freed while the device could write to it")
	}

	// Somebody else gets the victim's pages, and the next program opens the device.
	pages := must(unix.Mmap(-1, 0, hugepageCount("free")*hugeSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB|unix.MAP_POPULATE))
	written := func() bool {
		broadcast()
		for page := range slices.Chunk(pages, hugeSize) {
			if slices.Max(page[:16*e1000Descriptors]) != 0 {
				return true
			}
		}
		return false
	}
	written()
	nic := must(vfio.Open(start(t, eal.Config{}), guestE1000))
	written()
	if time.Sleep(200 * time.Millisecond); written() {
		t.Error("the device wrote to a page of the killed process")
	}
	testenv.Must(t, nic.SetBusMaster(true)) // without the reset that a driver owes
	testenv.Eventually(t, "the device shows that it still had the ring", written)
	must(nic.BAR(0)).Registers(binary.LittleEndian).Write32(e1000Control, 0)
	testenv.Must(t, nic.Close(), unix.Munmap(pages))
}

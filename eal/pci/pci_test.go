package pci_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/sim"
)

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"0000:03:00.0": "0000:03:00.0", " AF:1F.7\r\n": "0000:af:1f.7", "3:0.1": "0000:03:00.1",
		"10000:01:00.0": "10000:01:00.0", "pci:0:3:0.0": "0000:03:00.0",
		"": "", "03:00": "", "03:20.0": "", "03:00.8": "", "100:00.0": "", "../03:00.0": "", "0:0:0:0.0": "",
	} {
		if a, err := pci.ParseAddress(text); (err != nil) != (want == "") || err == nil && a.String() != want {
			t.Errorf("%q gave %v, %v", text, a, err)
		}
	}
}

func TestFromEnvironment(t *testing.T) {
	got, err := pci.FromEnvironment([]string{
		"PCIDEVICE_B=0000:03:02.1, 0000:03:02.0,", `PCIDEVICE_B_INFO={"0000:03:02.1":{}}`,
		"PCIDEVICE_A=0000:05:00.0,0000:03:02.0", "PCIDEVICE_C=", "OTHER=0000:09:00.0",
	})
	if err != nil || fmt.Sprint(got) != "[0000:05:00.0 0000:03:02.0 0000:03:02.1]" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := pci.FromEnvironment([]string{"PCIDEVICE_A=eth0"}); err == nil || !strings.Contains(err.Error(), "PCIDEVICE_A") {
		t.Errorf("a bad value gave %v", err)
	}
}

type configBytes []byte

func (c configBytes) Pread(p []byte, at int64) (int, error)  { return copy(p, c[at:]), nil }
func (c configBytes) Pwrite(p []byte, at int64) (int, error) { return copy(c[at:], p), nil }

func TestCapabilities(t *testing.T) {
	space := make(configBytes, 4096)
	for at, word := range map[int]uint32{4: 0x10 << 16, 0x34: 0x63, 0x60: 0x4810, 0x48: 0x11, 0x100: 0x180<<20 | 1, 0x180: 0x10} {
		binary.LittleEndian.PutUint32(space[at:], word)
	}
	config := pci.NewConfig(space, 0, len(space))
	if list, err := config.Capabilities(); err != nil || fmt.Sprintf("%x", list) != "[{10 60} {11 48} {10001 100} {10010 180}]" {
		t.Errorf("got %x, %v", list, err)
	}
	space[0x49] = 0x60
	if _, err := config.Capabilities(); err == nil || !strings.Contains(err.Error(), "loops") {
		t.Errorf("a loop gave %v", err)
	}
	space[6], space[7] = 0xff, 0xff
	if _, err := config.Capabilities(); !errors.Is(err, pci.ErrRemoved) {
		t.Errorf("all ones gave %v", err)
	}
	if _, err := config.Read32(4094); err == nil {
		t.Error("a read past the end succeeded")
	}
}

type idle struct{ sim.Model }

func (idle) Describe() sim.Description { return sim.Description{} }
func (idle) Connect(sim.Bus)           {}

func TestFailedBindKeepsTheDriver(t *testing.T) {
	h := sim.New(sim.Config{IOMMU: sim.IOMMUOff})
	defer h.Close()
	device, err := h.Attach(idle{}, sim.Slot{Driver: "ixgbe", Interface: "eth3", Node: 1})
	if err != nil {
		t.Fatal(err)
	}
	address, _ := pci.ParseAddress(device.Address())
	for driver, want := range map[string]string{"vfio-pci": "bind --driver uio_pci_generic", "nfp_uio": "modprobe", "../ixgbe": "modprobe"} {
		if err := pci.Bind(h, address, driver); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("binding to %s gave %v", driver, err)
		}
		d, err := pci.Lookup(h, address)
		override, _ := host.ReadText(h, address.Path()+"/driver_override")
		if got := fmt.Sprintln(d.Driver, d.Interfaces, d.Node, override, err); got != "ixgbe [eth3] 1 (null) <nil>\n" {
			t.Errorf("after %s: %s", driver, got)
		}
	}
	if err := pci.Unbind(h, pci.Address{}); !errors.Is(err, pci.ErrNotFound) {
		t.Errorf("an absent device gave %v", err)
	}
}

//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package sim_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/device/registry"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

func init() {
	sim.Register("greeter", func(h *sim.Host, args *eal.DeviceArgs) (string, error) {
		var slot sim.Slot
		args.Int("node", &slot.Node, 0, 3)
		device, err := h.Attach(new(greeter), slot)
		if err != nil {
			return "", err
		}
		return device.Address(), nil
	})
	ethdev.Register(ethdev.Driver{
		Name: "net_greeter", PCI: []pci.ID{{Vendor: 0x1234, Device: 1}},
		Open: func(_ *eal.Runtime, args *eal.DeviceArgs, _ ethdev.Config) (*ethdev.Port, error) {
			speed := args.Strings("speed")
			return nil, errors.Join(args.Err(), fmt.Errorf("probed %s %v", args.Name(), speed))
		},
	})
}

func initWith(t *testing.T, line string) (*eal.Runtime, error) {
	config, _, err := eal.ParseArgs(strings.Fields(line))
	if err != nil {
		return nil, err
	}
	if len(config.Sim) == 0 {
		config.Host = sim.New(sim.Config{})
	}
	rt, err := eal.Init(config)
	if err == nil {
		t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	}
	return rt, err
}

func TestChoosingDevices(t *testing.T) {
	t.Setenv("PCIDEVICE_EXAMPLE_COM_VF", "f51a:07:00.0,f51a:08:00.0")
	for line, want := range map[string]string{
		"--sim Greeter,node=1,speed=9 --no-pci":              "probed f51a:01:00.0 [9]",
		"--sim greeter,class=crypto --sim greeter,class=ETH": "probed f51a:02:00.0 []",
		"--sim greeter,class=regex:eth":                      "probed f51a:01:00.0 []",
		"--sim greeter,class=vdpa -a F51A:1:0.0,speed=1":     "probed f51a:01:00.0 [1]",
		"--sim greeter,class=vdpa --vdev crypto_null0":       "no port is named",
		"--sim greeter,class=ether":                          `f51a:01:00.0: class: give one or more of`,
		"--sim greeter,sped=9":                               `f51a:01:00.0: unknown key "sped"; the known keys are: class, speed; and for the model, in --sim: node`,
		"--sim greeter,node=7":                               `eal: --sim: greeter: node="7"`,
		"--sim greater":                                      `eal: --sim: no model "greater" among those linked, [greeter virtio]`,
		"--sim greeter -b f51a:1:0.0":                        "f51a:01:00.0: the device is blocked",
		"--sim greeter,class=vdpa --no-pci -a f51a:03:00.0":  "f51a:03:00.0: PCI devices are forbidden",
		"-a 03:00.0":      "0000:03:00.0: no such PCI device",
		"-a 03:00":        `"03:00" is not a PCI address`,
		"-b eth0":         `eal: block list: "eth0" is not a PCI address`,
		"":                "f51a:07:00.0: no such PCI device",
		"-b f51a:07:00.0": "f51a:08:00.0: no such PCI device",
		"--no-pci":        "no port is named",
	} {
		rt, err := initWith(t, line)
		if err == nil {
			_, err = ethdev.OpenAll(rt, ethdev.Config{})
		}
		if !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, want %q", line, err, want)
		}
	}
}

func TestAnotherClass(t *testing.T) {
	rt := must(initWith(t, "--sim greeter --sim greeter,class=eth:crypto --vdev net_null0 --vdev crypto_null0"))
	drivers := registry.Registry[int]{Class: "crypto"}
	if got := fmt.Sprint(drivers.Devices(rt)); got != "[crypto_null0 f51a:02:00.0,class=eth:crypto]" {
		t.Errorf("the crypto devices are %s", got)
	}
	for device, want := range map[string]string{"f51a:01:00.0": "no driver for PCI id 1234:0001", "f51a:01:00.0,class=eth": "write class=eth:crypto"} {
		if _, _, err := drivers.Find(rt, device); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v, want %q", device, err, want)
		}
	}
}

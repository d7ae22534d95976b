package eal_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
)

func devicesOf(t *testing.T, devices ...string) ([]string, error) {
	rt, err := eal.Init(eal.Config{NoPCI: true, Devices: devices})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		if err := rt.Close(); err != nil {
			t.Error(err)
		}
	})
	return rt.Config().Devices, nil
}

func TestRepresentorLists(t *testing.T) {
	const function = "0000:03:00.0"
	for list, names := range map[string]string{
		"vf0": "vf0", "3": "vf3", "[0,2-3]": "vf0 vf2 vf3", " VF[ 1, 01 ,2 ] ": "vf1 vf2", "sf[88-89]": "sf88 sf89",
		"pf[0,1]vf[4-5]": "pf0vf4 pf1vf4 pf0vf5 pf1vf5", "pf0-1vf0": "pf0vf0 pf1vf0", "c1pf0sf2": "c1pf0sf2",
		"[0,65535]": "vf0 hpf", "hpf": "hpf", "pf1hpf": "pf1hpf", "pf1[3]": "pf1vf3",
		"": "", "pf1": "", "pf10": "", "c12": "", "vf": "", "vf[3-1]": "", "vf[1,]": "", "vf[0-4096]": "", "pf[0-99]vf[0-99]": "", "vf99999999999": "",
	} {
		got, err := devicesOf(t, "03:00.0,class=eth:crypto,representor="+list+",k=v")
		want := []string{function + ",class=eth:crypto,k=v"}
		for name := range strings.FieldsSeq(names) {
			want = append(want, function+"_representor_"+name+",k=v")
		}
		if names == "" && !errors.Is(err, eal.ErrUsage) || names != "" && !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", list, got, err)
		}
	}
	got, err := devicesOf(t, "03:00.0,representor=0", "net_null0", "03:00.0,representor=[0-1]")
	if want := []string{function, function + "_representor_vf0", "net_null0", function + "_representor_vf1"}; !slices.Equal(got, want) {
		t.Errorf("named twice: got %q, %v", got, err)
	}
}

func TestSubfunctionNames(t *testing.T) {
	const name = "auxiliary:mlx5_core.sf.2"
	for _, text := range []string{name, "mlx5_core.sf.2", " Auxiliary:MLX5_core.sf.2\r\n", "bus=auxiliary,name=mlx5_core.sf.2/class=eth"} {
		if args, err := eal.ParseDeviceArgs(text); err != nil || args.Name() != name {
			t.Errorf("%q: got %v, %v", text, args, err)
		}
	}
	t.Setenv("PCIDEVICE_EXAMPLE_COM_SF", "mlx5_core.sf.2, mlx5_core.sf.3,03:00.2")
	config, _, err := eal.ParseArgs([]string{"-b", "auxiliary:mlx5_core.sf.3"})
	if want := []string{name, "0000:03:00.2"}; !slices.Equal(config.Devices, want) {
		t.Errorf("from the environment: got %q, %v", config.Devices, err)
	}
	if _, err := pci.ParseName("auxiliary:mlx5_core.eth.0"); err == nil || !strings.Contains(err.Error(), name) {
		t.Errorf("an interface's device: %v", err)
	}
}

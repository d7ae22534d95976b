package eal

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

// device is what a driver with one key of each kind reads.
type device struct {
	name, path, role string
	size             int
	copies           bool
	address          netip.Addr
	files            []string
}

func readDevice(text string) (device, error) {
	args, err := ParseDeviceArgs(text)
	if err != nil {
		return device{}, err
	}
	d := device{name: args.Name(), size: 64}
	args.Text("path", &d.path)
	args.Choice("role", &d.role, "client", "server")
	args.Int("size", &d.size, -1, 1000)
	args.Bool("copy", &d.copies)
	args.Unmarshal("address", &d.address)
	d.files = args.Strings("file")
	return d, args.Err()
}

var goodDevices = map[string]device{
	"vdev:net_x0,copy=0x1,size=+7":          {name: "net_x0", size: 7, copies: true},
	"bus=vdev,name=net_x0,copy=00":          {name: "net_x0", size: 64},
	"bus=pci,addr=3:0.1/driver=x,path=/a/b": {name: "0000:03:00.1", size: 64, path: "/a/b"},
	"pci:0x0:0x3:000.01,copy=2":             {name: "0000:03:00.1", size: 64, copies: true},
	"x,file=[0,2-3],file=[,copy=y,path=]":   {name: "x", size: 64, files: []string{"[0,2-3]", "["}, copies: true, path: "]"},
	"net_x0":                                {name: "net_x0", size: 64},
	"0000:03:00.0,":                         {name: "0000:03:00.0", size: 64},
	" net_x0 , Size = 0X10 ,, COPY\r\n":     {name: "net_x0", size: 16, copies: true},
	"\ufeffx,size=010,copy=No":              {name: "x", size: 10},
	"x,role=Server,path=/A b=c,size=-1":     {name: "x", size: -1, role: "server", path: "/A b=c"},
	"x,file=b,address=192.0.2.1,file=a":     {name: "x", size: 64, files: []string{"b", "a"}, address: netip.MustParseAddr("192.0.2.1")},
}

var badDevices = map[string]string{
	"":                                "must start with a name",
	"size=64":                         "must start with a name",
	"x size=64":                       "and then a comma",
	"x,=64":                           "has no key",
	"x,size=0x,sise=1":                `unknown key "sise"; the known keys are: address, copy, file, path, role, size`,
	"x,a\x1b[2J=1":                    "unknown key in setting 1",
	"x,size=1001":                     `x: size="1001": give a whole number from -1 to 1000`,
	"x,size=4294967297":               "whole number",
	"x,size=1 copy=1":                 "comma between the settings size and copy",
	"x,size":                          "whole number",
	"x,size=1,SIZE=1":                 "given 2 times",
	"x,copy=maybe":                    "yes or no",
	"x,role=":                         "one of client, server",
	"x,path=":                         "give a value",
	"x,address=1":                     `address="1"`,
	"x" + strings.Repeat(",", 64<<10): "over the limit",
}

func TestSecretNeverBecomesPartOfAPath(t *testing.T) {
	for _, comma := range []string{"", ".", " ", ";", ":", "/", "，"} {
		args, err := ParseDeviceArgs("x,socket=/run/a.sock" + comma + "Secret=hunter")
		if err != nil {
			t.Fatal(err)
		}
		args.Text("socket", new(string))
		args.Text("secret", new(string))
		if err := args.Err(); err == nil || !strings.HasSuffix(err.Error(), "comma between the settings socket and secret") {
			t.Errorf("with %q for the comma: %v", comma, err)
		}
	}
}

func TestHalfOfASecretIsNotShownAsAKey(t *testing.T) {
	args, _ := ParseDeviceArgs("x,secret=a,hunter=b")
	args.Text("secret", new(string))
	if err := args.Err(); err == nil || strings.Contains(err.Error(), "hunter") {
		t.Error(err)
	}
}

func TestDeviceArgs(t *testing.T) {
	for text, want := range goodDevices {
		if got, err := readDevice(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v and %v, want %+v", text, got, err, want)
		}
	}
	for text, want := range badDevices {
		if _, err := readDevice(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseDeviceArgs(f *testing.F) {
	for text := range goodDevices {
		f.Add(text)
	}
	for text := range badDevices {
		f.Add(text[:min(len(text), 100)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := readDevice(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Errorf("the error has a control character: %q", err)
			}
			return
		}
		if d.name == "" || d.size < -1 || d.size > 1000 {
			t.Errorf("read %+v", d)
		}
		spaced, err := readDevice(strings.ReplaceAll(text, ",", " , ") + "\r\n")
		if len(text) < 1000 && !strings.Contains(text, "[") && !strings.Contains(strings.ToLower(text), "bus=") && (err != nil || !reflect.DeepEqual(spaced, d)) {
			t.Errorf("with spaces it reads %+v and %v, not %+v", spaced, err, d)
		}
	})
}

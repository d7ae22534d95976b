package ethdev

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

const (
	// MaxFilterAddresses is the most addresses in each list of a [Filter].
	MaxFilterAddresses = 4096
	maxVLAN            = 4095
)

// Filter says which frames a port receives. Those for the port's own address and
// broadcasts always pass the address filter.
type Filter struct {
	Promiscuous  bool         // every address passes
	AllMulticast bool         // every multicast address passes
	Unicast      []packet.MAC // further addresses of this host
	Multicast    []packet.MAC // groups to receive
	// VLANs, unless it is empty, lists the only ids that a frame's first tag may have,
	// even in promiscuous mode. Frames that do not start with an 802.1Q tag always
	// pass, and so does VLAN 0. List 0 alone to refuse every VLAN.
	VLANs []uint16
}

// normal returns a copy whose lists are sorted, and have no repeats.
func (f Filter) normal() Filter {
	sorted := func(list []packet.MAC) []packet.MAC {
		return slices.Compact(slices.SortedFunc(slices.Values(list), func(a, b packet.MAC) int { return bytes.Compare(a[:], b[:]) }))
	}
	f.Unicast, f.Multicast, f.VLANs = sorted(f.Unicast), sorted(f.Multicast), slices.Compact(slices.Sorted(slices.Values(f.VLANs)))
	return f
}

func (f Filter) check() error {
	if n := max(len(f.Unicast), len(f.Multicast)); n > MaxFilterAddresses {
		return fmt.Errorf("a filter with a list of %d addresses: give at most %d, or set Promiscuous or AllMulticast", n, MaxFilterAddresses)
	}
	for _, mac := range f.Unicast {
		if mac.IsMulticast() {
			return fmt.Errorf("%v is a multicast address: move it to the filter's Multicast list", mac)
		}
	}
	for _, mac := range f.Multicast {
		if !mac.IsMulticast() {
			return fmt.Errorf("%v is not a multicast address: move it to the filter's Unicast list", mac)
		}
	}
	if len(f.VLANs) > 0 && slices.Max(f.VLANs) > maxVLAN {
		return fmt.Errorf("VLAN %d: choose 0 to %d", slices.Max(f.VLANs), maxVLAN)
	}
	return nil
}

// Filter returns a copy of the filter in force. A port starts with AllMulticast, and
// is also Promiscuous if its device has no address filter. Until a filter is set,
// a port on a Linux interface gets whatever Linux lets in.
func (p *Port) Filter() Filter {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.filter.normal()
}

// SetFilter replaces the whole filter. It works on every port: what the device cannot
// filter is filtered in software, as [Port.InSoftware] tells. If it fails, the old
// filter stays.
func (p *Port) SetFilter(filter Filter) error {
	return p.named(p.changeFilter(func(f *Filter) { *f = filter }))
}

// SetPromiscuous says whether to receive frames addressed to other hosts. It leaves
// the rest of the [Filter] as it is.
func (p *Port) SetPromiscuous(on bool) error {
	return p.named(p.changeFilter(func(f *Filter) { f.Promiscuous = on }))
}

func (p *Port) changeFilter(change func(*Filter)) error {
	return p.keep(func() error {
		f := p.filter
		change(&f)
		if err := f.check(); err != nil {
			return err
		}
		if f = f.normal(); !p.stopped.Load() {
			if err := p.applyFilter(f); err != nil {
				return errors.Join(err, p.applyFilter(p.filter))
			}
		}
		p.filter, p.filterSet = f, true
		return nil
	})
}

func firstFilter(device Backend) Filter {
	_, filters := device.(FilterSetter)
	_, switches := device.(PromiscuousSetter)
	return Filter{Promiscuous: !filters && !switches, AllMulticast: true}
}

// applyFilter has the device pass at least what f does, and notes whether it passes more.
func (p *Port) applyFilter(f Filter) (err error) {
	exact := f.Promiscuous && len(f.VLANs) == 0
	switch d := p.device.(type) {
	case FilterSetter:
		if len(f.VLANs) > 0 {
			f.VLANs = append([]uint16{0}, f.VLANs...)
		}
		exact, err = d.SetFilter(f.normal())
	case PromiscuousSetter:
		on := f.Promiscuous || len(f.Unicast) > 0
		if err = d.SetPromiscuous(on); !on && errors.Is(err, errors.ErrUnsupported) {
			err = nil // it passes everything
		}
	}
	if err == nil {
		p.filterInexact = !exact
	}
	return err
}

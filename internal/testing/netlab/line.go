package netlab

import "errors"

// The addresses of a Line's hosts, in the ranges kept for documentation.
const (
	LeftIPv4, RightIPv4 = "192.0.2.1", "192.0.2.2"
	LeftIPv6, RightIPv6 = "2001:db8::1", "2001:db8::2"
)

// Line is two hosts on one subnet that only a forwarder in the middle can join.
// Each host's interface is "eth", whose peer in Middle is "left" or "right".
// Middle is silenced.
type Line struct{ Left, Middle, Right *Namespace }

// NewLine makes the three namespaces and their links.
func NewLine(o VethOptions) (l Line, err error) {
	for _, n := range []**Namespace{&l.Left, &l.Middle, &l.Right} {
		if *n, err = New(); err != nil {
			l.Close()
			return Line{}, err
		}
	}
	err = errors.Join(l.Middle.Silence(),
		Veth(End{l.Left, "eth"}, End{l.Middle, "left"}, o), l.Left.AddAddress("eth", LeftIPv4+"/24", LeftIPv6+"/64"),
		Veth(End{l.Right, "eth"}, End{l.Middle, "right"}, o), l.Right.AddAddress("eth", RightIPv4+"/24", RightIPv6+"/64"))
	if err != nil {
		l.Close()
		return Line{}, err
	}
	return l, nil
}

// Close closes the namespaces.
func (l Line) Close() {
	for _, n := range []*Namespace{l.Left, l.Middle, l.Right} {
		if n != nil {
			n.Close()
		}
	}
}

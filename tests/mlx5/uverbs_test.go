package mlx5_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// uverbsChecks run in the guests of TestOverUverbs, one boot for each kernel. To add
// one, call overUverbs from an init function in any file of this package.
var uverbsChecks []uverbsCheck

type uverbsCheck struct {
	name string
	run  func(*uverbsGuest)
}

func overUverbs(name string, run func(*uverbsGuest)) {
	uverbsChecks = append(uverbsChecks, uverbsCheck{name, run})
}

// uverbsGuest is what a check has: a runtime of its own, and a bf3 model that
// returns sent frames and is bound to Linux's mlx5_core.
type uverbsGuest struct {
	*testing.T
	rt      *eal.Runtime
	kernel  string
	address string
	answers *bufio.Reader
}

// TestOverUverbs runs our drivers through the real mlx5_ib. A check fails if it
// leaves the device open, or if the model complains or refuses it a command.
func TestOverUverbs(t *testing.T) {
	for _, kernel := range []string{"6.1", "6.12"} {
		t.Run(kernel, func(t *testing.T) {
			if guest.Inside() {
				runUverbsChecks(t, kernel)
			} else {
				bootUverbsGuest(t, kernel)
			}
		})
	}
}

func bootUverbsGuest(t *testing.T, kernel string) {
	m, err := mlx5model.New(mlx5model.Config{Profile: "bf3", Loopback: true})
	if err != nil {
		t.Fatal(err)
	}
	config := guest.Config{Kernel: kernel, Modules: []string{"mlx5_core", "ib_uverbs", "mlx5_ib"}, Hugepages: 64}
	pciproxy.Attach(t, &config, m)
	// With IPv6, Linux would send frames of its own.
	g := guest.StartTest(t, config, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
	answerUverbsGuest(t, g, m)
	t.Log("in the guest:\n" + questionLine.ReplaceAllString(g.Wait(), ""))
}

func runUverbsChecks(t *testing.T, kernel string) {
	defer fmt.Println(questionMark + "end")
	device, err := uverbs.Find(host.Linux{}, "mlx5_0")
	if err != nil {
		t.Fatal(err)
	}
	answers := bufio.NewReader(os.Stdin)
	for _, check := range uverbsChecks {
		t.Run(check.name, func(t *testing.T) {
			g := &uverbsGuest{T: t, kernel: kernel, address: device.PCI, answers: answers}
			g.complaints()
			t.Cleanup(func() {
				for _, complaint := range g.complaints() {
					t.Error("the model:", complaint)
				}
			})
			g.rt, err = eal.Init(eal.Config{})
			g.keep(g.rt, err)
			check.run(g)
		})
	}
}

func (g *uverbsGuest) must(errs ...error) {
	g.Helper()
	if err := errors.Join(errs...); err != nil {
		g.Fatal(err)
	}
}

// keep takes a constructor's results, and closes the thing when the check ends.
func (g *uverbsGuest) keep(c io.Closer, err error) {
	g.Helper()
	g.must(err)
	g.Cleanup(func() {
		if err := c.Close(); err != nil {
			g.Error(err)
		}
	})
}

func (g *uverbsGuest) open(class mlx5.Class) *mlx5.Device {
	g.Helper()
	d, err := mlx5.Open(g.rt, g.address, class)
	g.keep(d, err)
	return d
}

func (g *uverbsGuest) memory(size int) []byte {
	g.Helper()
	block, err := g.rt.Memory().Alloc(size, hugepage.Options{Align: os.Getpagesize()})
	g.must(err)
	g.Cleanup(func() { g.must(block.Free()) })
	return block.Bytes()
}

// questionMark starts a line in which the guest asks the host about the model.
const questionMark = "@@ question: "

var questionLine = regexp.MustCompile(questionMark + ".*\n")

func askModel[Answer any](g *uverbsGuest, question string) (answer Answer) {
	g.Helper()
	fmt.Println(questionMark + question)
	line, err := g.answers.ReadBytes('\n')
	g.must(err, json.Unmarshal(line, &answer))
	return answer
}

// context returns a live object's context as the model has it, or nil.
func (g *uverbsGuest) context(kind mlx5model.Kind, id uint32) []byte {
	return askModel[[]byte](g, fmt.Sprintf("object %v", mlx5model.Object{Kind: kind, ID: id}))
}

// refusals returns and forgets the users' commands that the model has refused.
func (g *uverbsGuest) refusals() []string { return askModel[[]string](g, "refusals") }

// complaints adds the model's errors, and its umems, which only users make.
func (g *uverbsGuest) complaints() []string {
	return append(g.refusals(), askModel[[]string](g, "complaints")...)
}

// answerUverbsGuest is the host's side, until the guest has no more questions.
func answerUverbsGuest(t *testing.T, g *guest.Guest, m *mlx5model.Model) {
	for asked := 1; ; asked++ {
		g.Expect(questionMark)
		g.Expect("\n")
		question, _, _ := strings.Cut(strings.Split(g.Output(), questionMark)[asked], "\n")
		var notes []string
		var context []byte
		switch question {
		case "end":
			return
		case "refusals":
			for _, c := range m.Trace() {
				if c.Failed() && prm.InUID.Get(c.In) != 0 {
					notes = append(notes, c.String())
				}
			}
		case "complaints":
			notes = m.Errors()
			for _, o := range m.Objects(mlx5model.Umem) {
				notes = append(notes, o.String()+" is left")
			}
		default:
			for _, o := range m.Objects() {
				if question == "object "+o.String() {
					context = o.Context
				}
			}
		}
		answer, err := json.Marshal(notes[:min(len(notes), 10)])
		if context != nil {
			answer, err = json.Marshal(context)
		}
		if err != nil {
			t.Fatal(err)
		}
		g.Send(string(answer))
	}
}

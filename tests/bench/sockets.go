package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func init() {
	rows := func(link, against string, goals [5]string) []row {
		return []row{
			{title: "UDP echo of 64 bytes with ReadFrom and WriteTo, " + link, unit: "k/s", against: against, wanted: goals[0]},
			{title: "UDP echo of 64 bytes with batch calls, " + link, unit: "k/s", against: against, wanted: goals[1]},
			{title: "net/http requests on 64 connections, " + link, unit: "k/s", against: against, wanted: goals[2]},
			{title: "One TCP stream from the server, " + link, unit: "Gbit/s", against: against, wanted: goals[3]},
			{title: "One TCP stream to the server, " + link, unit: "Gbit/s", against: against, wanted: goals[4]},
		}
	}
	register(suite{
		name: "sockets-veth", order: 37, rounds: 5, prepare: buildSockets,
		rows: rows("on a veth", "Linux", [5]string{"1.5x", "1.5x", "1.0x", "0.5x", "0.5x"}),
		ours: socketRates("net_af_packet0,iface=server", ""), reference: socketRates("", ""),
	}, suite{
		name: "sockets-memif", order: 38, rounds: 5, prepare: buildSockets,
		rows: rows("over memif", noReference, [5]string{}),
		ours: socketRates("net_memif0,role=server", "net_memif0"), reference: func(*lab) ([]float64, error) { return make([]float64, 5), nil },
	})
}

// buildSockets makes a program of its own, as package sockets does not build everywhere.
func buildSockets(l *lab) error {
	build := exec.Command("go", "build", "-o", filepath.Join(l.dir, "sockets"), "./tests/bench/testdata/sockets")
	build.Dir, build.Env = testenv.ModuleRoot(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the server: %w\n%s", err, output)
	}
	return nil
}

// socketRates runs the server and the client on a CPU each, and on a device, or else on Linux's stack.
func socketRates(serverDevice, clientDevice string) measure {
	return func(l *lab) (rates []float64, err error) {
		far, err := netlab.New()
		if err != nil {
			return nil, err
		}
		defer far.Close()
		near := far // an abstract socket belongs to a namespace
		if clientDevice == "" {
			if near, err = netlab.New(); err != nil {
				return nil, err
			}
			defer near.Close()
			err = errors.Join(far.Silence(), near.Silence(),
				netlab.Veth(netlab.End{In: near, Name: "client"}, netlab.End{In: far, Name: "server"}, netlab.VethOptions{}), near.AddAddress("client", netlab.LeftIPv4+"/24"))
		}
		if serverDevice == "" {
			err = errors.Join(err, far.AddAddress("server", netlab.RightIPv4+"/24"))
		}
		if err != nil {
			return nil, err
		}
		command := func(cpu int, args ...string) *exec.Cmd {
			cmd := exec.Command("taskset", append([]string{"-c", fmt.Sprint(cpu), filepath.Join(l.dir, "sockets")}, args...)...)
			cmd.Stderr = os.Stderr
			return cmd
		}
		server, err := far.Start(command(l.cpus[1], "-vdev", serverDevice))
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
		time.Sleep(startUp)
		var output bytes.Buffer
		client := command(l.cpus[0], "-vdev", clientDevice, "-client", (l.window * 3 / 5).String())
		client.Stdout = &output
		if err := near.Run(client); err != nil {
			return nil, fmt.Errorf("the client: %w", err)
		}
		err = json.Unmarshal(output.Bytes(), &rates)
		return rates, err
	}
}

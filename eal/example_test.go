package eal_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
)

func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = rt.Run(ctx, func(w *eal.Worker) error {
		for w.Running() {
			if w.Index() == 0 { // a real worker polls its queues here
				stop()
			}
		}
		return nil
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleParseArgs() {
	config, rest, err := eal.ParseArgs([]string{"-l", "2-3", "-n", "4", "--vdev", "net_null0", "--", "--burst=64"})
	fmt.Println(config.CPUs, config.Devices, rest, err)
	// Output: [2 3] [net_null0] [--burst=64] <nil>
}

func ExampleParseDeviceArgs() {
	args, err := eal.ParseDeviceArgs("net_mine0,size=128,colour=red")
	if err != nil {
		log.Fatal(err)
	}
	size := 64
	args.Int("size", &size, 1, 9000)
	fmt.Println(size)
	fmt.Println(args.Err())
	// Output:
	// 128
	// net_mine0: unknown key "colour"; the known keys are: size
}

// A program's main function gives Main os.Args[1:], and gives os.Exit the status.
func ExampleMain() {
	run := func(_ context.Context, _ *eal.Runtime, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%w: myapp [EAL options] -- FILE", eal.ErrUsage)
		}
		return nil // or open ports and call Run
	}
	if err := eal.Main([]string{"--no-huge", "--"}, run); err != nil {
		fmt.Println(err)
		fmt.Println("exit status", eal.ExitStatus(err))
	}
	// Output:
	// usage: myapp [EAL options] -- FILE
	// exit status 2
}

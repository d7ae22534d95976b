//go:build gopmd_debug

package ethdev_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

func TestTwoGoroutinesOnOneQueueAreNamed(t *testing.T) {
	h, device := newHost(t), newFake()
	var rx *ethdev.RxQueue
	said := make(chan string)
	var message string
	device.receiver = receiverFunc(func(*ethdev.Queue, []mbuf.Buf) (int, int) {
		go func() {
			defer func() { said <- fmt.Sprint(recover()) }()
			rx.Receive(nil)
		}()
		message = <-said
		return 0, 0
	})
	rx, _ = h.lease(h.open(device, ethdev.Config{}), 0)
	if h.drain(rx, 1); !strings.Contains(message, "two goroutines are using receive queue 0 of net_fake0") {
		t.Errorf("the second goroutine got %s", message)
	}
}

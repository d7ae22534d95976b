// Package kubernetes runs the files of deploy/kubernetes on a cluster of one node.
package kubernetes

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// The steps share a cluster, which is slow to start, and its one device.
func TestRestrictedPod(t *testing.T) {
	c := startCluster(t)
	c.kubectl(t, "apply", "--validate=strict", "--warnings-as-errors", "--filename", shipped("gopmd.yaml"))
	c.kubectl(t, "wait", "serviceaccount/default", "--for=create")
	_, err := c.try("run", "careless", "--image=localhost/gopmd:1")
	testenv.WantError(t, err, `violates PodSecurity "restricted`)

	t.Run("small pods", c.checkSmallPods)

	c.kubectl(t, "label", "node/node", "example.com/dataplane=true")
	first := c.rolledOut(t)
	c.checkForwarding(t)
	testenv.WantText(t, c.ask(t, "logs", first), "workers: 1, pinned to CPUs [2]", "using 2 MiB hugepages")

	t.Run("doctor", func(t *testing.T) {
		report := c.ask(t, "exec", first, "--", "/gopmd", "doctor")
		testenv.WantText(t, report, "of the limit of 256 MiB", "ok    CPUs", "ok    "+device)
		if regexp.MustCompile(`(?m)^(warn|fail)|sudo`).MatchString(report) {
			t.Errorf("the manifest should leave nothing to fix:\n%s", report)
		}
	})
	t.Run("probes", func(t *testing.T) { c.checkProbes(t, first) })

	c.kubectl(t, "rollout", "restart", "daemonset/gopmd")
	if second := c.rolledOut(t); second == first {
		t.Fatalf("%s was not replaced", first)
	}
	c.checkForwarding(t)
}

// rolledOut waits until the DaemonSet's present pod is ready, and returns its name.
func (c *cluster) rolledOut(t *testing.T) (pod string) {
	t.Helper()
	c.kubectl(t, "rollout", "status", "daemonset/gopmd")
	// Until the controller has seen the node's label, a rollout to no node is complete.
	c.kubectl(t, "wait", "daemonset/gopmd", "--for=jsonpath={.status.numberAvailable}=1")
	return strings.TrimSpace(c.kubectl(t, "get", "pods", "--selector=app=gopmd", "--field-selector=status.phase=Running", "--output=name"))
}

// checkProbes takes the link down, which must make the pod unready and leave it alive.
func (c *cluster) checkProbes(t *testing.T, pod string) {
	c.setLink(t, "off")
	c.kubectl(t, "wait", pod, "--for=condition=Ready=false")
	alive := c.livenessProbes(t)
	c.retry(t, "a liveness probe passes with the link down", func() error {
		if c.livenessProbes(t) == alive {
			return errors.New("none has")
		}
		return nil
	})
	if ready := c.kubectl(t, "get", pod, "--output=jsonpath={.status.containerStatuses[0].ready}"); ready != "false" {
		t.Errorf("ready is %q while the link is down", ready)
	}
	c.setLink(t, "on")
	c.kubectl(t, "wait", pod, "--for=condition=Ready")
	c.checkForwarding(t)
}

// livenessProbes returns the kubelet's count of those that passed, or nothing before the first.
func (c *cluster) livenessProbes(t *testing.T) string {
	metrics := c.ask(t, "get", "--raw=/api/v1/nodes/node/proxy/metrics/probes")
	return regexp.MustCompile(`prober_probe_total\{.*probe_type="Liveness",result="successful"\} \d+`).FindString(metrics)
}

// checkSmallPods runs before the node has its label, so the device is free.
func (c *cluster) checkSmallPods(t *testing.T) {
	c.kubectl(t, "create", "--filename", filepath.Join(testenv.ModuleRoot(), "tests/kubernetes/testdata/pods.yaml"))
	for pod, want := range map[string]struct {
		end  string
		logs []string
	}{
		"half-a-cpu":    {"Completed 0", []string{"workers: 1, not pinned, as the CPU quota is 0.5", `"name":"net_null0"`, `"name":"` + device}},
		"little-memory": {"Error 1", []string{"not enough memory", "resources.limits.memory"}}, // and not OOMKilled
	} {
		const end = ".status.containerStatuses[0].state.terminated"
		c.kubectl(t, "wait", "pod/"+pod, "--for=jsonpath={"+end+".reason}")
		if got := c.kubectl(t, "get", "pod/"+pod, "--output=jsonpath={"+end+".reason} {"+end+".exitCode}"); got != want.end {
			t.Errorf("%s ended with %q, want %q", pod, got, want.end)
		}
		testenv.WantText(t, c.ask(t, "logs", pod), want.logs...)
	}
}

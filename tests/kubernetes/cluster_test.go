package kubernetes

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const (
	apiAddress = "192.0.2.1"
	apiURL     = "https://" + apiAddress + ":6443"
	// patience bounds each step. The longest takes about 20 s on an idle machine.
	patience = 8 * time.Minute
)

var programs = filepath.Join(guest.Dir(), "kubernetes-1.34")

// cluster is a control plane and one node. The control plane and kubectl run in a
// network namespace whose only links lead to the node. The node is a guest, because
// a kubelet and a container runtime change their machine's cgroups, mounts and sysctls.
type cluster struct {
	network    *netlab.Namespace
	dir        string
	kubeconfig []byte
	node       *guest.Guest
	monitor    *os.File      // QEMU's
	stopped    chan struct{} // closed when QEMU has ended
	// alive ends with any part of the cluster, and soon enough before go test's timeout to show the logs.
	alive context.Context
	end   context.CancelCauseFunc
}

func startCluster(t *testing.T) *cluster {
	if testing.Short() {
		t.Skip("starting a cluster is slow; run without -short")
	}
	if _, err := os.Stat(programs); err != nil {
		testenv.Missing(t, "needs Kubernetes in "+programs+": run .ci/fetch-kubernetes")
	}
	netlab.NeedTap(t)
	c := &cluster{network: netlab.ForTest(t), dir: t.TempDir(), stopped: make(chan struct{})}
	c.alive, c.end = context.WithCancelCause(context.Background())
	if deadline, ok := t.Deadline(); ok {
		timer := time.AfterFunc(time.Until(deadline)-time.Minute, func() { c.end(errors.New("go test's -timeout is near")) })
		t.Cleanup(func() { timer.Stop() })
	}
	token := rand.Text()
	c.kubeconfig = fmt.Appendf(nil, kubeconfig, apiURL, token)
	testenv.Must(t, c.network.Silence(), os.WriteFile(c.path("kubeconfig"), c.kubeconfig, 0o600),
		os.WriteFile(c.path("tokens.csv"), []byte(token+",admin,1,system:masters\n"), 0o600))

	c.bootNode(t)
	defer t.Cleanup(func() { // added last, so that it runs while the control plane does
		if t.Failed() {
			c.showLogs(t)
		}
	})
	c.startControlPlane(t)
	c.retry(t, "the node has loaded the images", func() error {
		if !strings.Contains(c.node.Output(), "the images are loaded") {
			return errors.New("it has not said so")
		}
		return nil
	})
	c.node.Send("serve kubelet --config /node/kubelet.yaml --kubeconfig /node/kubeconfig --node-ip 192.0.2.2 --housekeeping-interval 1m")
	c.kubectl(t, "wait", "node/node", "--for=create")
	c.kubectl(t, "wait", "node/node", "--for=condition=Ready")
	c.kubectl(t, "wait", "node/node", `--for=jsonpath={.status.allocatable.example\.com/dataplane}=1`)
	return c
}

const kubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: gopmd}}]
current-context: test
`

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

// command names every peer by its address and passes on no proxy's, so nothing is looked up.
func (c *cluster) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(programs, program), args...)
	cmd.Dir, cmd.Env = c.dir, []string{"HOME=" + c.dir, "KUBECONFIG=" + c.path("kubeconfig")}
	return cmd
}

// serve starts a part of the control plane.
func (c *cluster) serve(t *testing.T, program string, args ...string) {
	log, err := os.Create(c.path(program + ".log"))
	testenv.Must(t, err)
	defer log.Close()
	cmd := c.command(context.Background(), program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	process, err := c.network.Start(cmd)
	testenv.Must(t, err)
	go func() { c.end(fmt.Errorf("%s ended: %w", program, process.Wait())) }()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		<-process.Done()
	})
}

func (c *cluster) startControlPlane(t *testing.T) {
	const clients, peers = "127.0.0.1:2379", "http://127.0.0.1:2380"
	c.serve(t, "etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls=http://"+clients, "--advertise-client-urls=http://"+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	c.retry(t, "etcd listens", func() error {
		return c.network.Do(func() error {
			conn, err := net.Dial("tcp", clients)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	})
	// The server makes its own certificate, and apiserver.key. Nothing would take the taint off a new node.
	c.serve(t, "kube-apiserver", "--etcd-servers=http://"+clients, "--advertise-address="+apiAddress, "--cert-dir=.", "--token-auth-file=tokens.csv",
		"--service-account-key-file=apiserver.key", "--service-account-signing-key-file=apiserver.key", "--service-account-issuer="+apiURL,
		"--service-cluster-ip-range=203.0.113.0/24", "--kubelet-preferred-address-types=InternalIP",
		"--disable-admission-plugins=TaintNodesByCondition", "--enable-priority-and-fairness=false")
	c.retry(t, "the API server is ready", func() error {
		_, err := c.try("get", "--raw=/readyz")
		return err
	})
	c.serve(t, "kube-scheduler", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
	c.serve(t, "kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", "--controllers=daemonset,serviceaccount")
}

// retry calls f about once a second until it succeeds.
func (c *cluster) retry(t *testing.T, what string, f func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(c.alive, patience)
	defer cancel()
	for err := f(); err != nil; err = f() {
		select {
		case <-ctx.Done():
			t.Fatalf("waiting until %s: %v: %v", what, context.Cause(ctx), err)
		case <-time.After(time.Second):
		}
	}
}

// try runs kubectl, and returns its standard output.
func (c *cluster) try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.alive, patience)
	defer cancel()
	if args[0] == "wait" {
		args = append(args, "--timeout=1h")
	}
	return c.run(ctx, args...)
}

func (c *cluster) run(ctx context.Context, args ...string) (string, error) {
	var output, complaints bytes.Buffer
	cmd := c.command(ctx, "kubectl", args...)
	cmd.Stdout, cmd.Stderr = &output, &complaints
	if err := c.network.Run(cmd); err != nil {
		return output.String(), fmt.Errorf("kubectl %q: %w\n%s%s", args, errors.Join(err, context.Cause(ctx)), &output, &complaints)
	}
	return output.String(), nil
}

func (c *cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := c.try(args...)
	testenv.Must(t, err)
	return output
}

// ask is kubectl for a request that the API server passes on to the kubelet. It repeats one
// that timed out, because a starved guest can miss the fixed limits of connecting.
func (c *cluster) ask(t *testing.T, args ...string) (output string) {
	t.Helper()
	c.retry(t, "the kubelet answers", func() (err error) {
		if output, err = c.try(args...); err != nil && !strings.Contains(err.Error(), "timeout") {
			t.Fatal(err)
		}
		return err
	})
	return output
}

func (c *cluster) showLogs(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	state, err := c.run(ctx, "describe", "nodes,daemonsets,pods")
	t.Logf("--- the cluster: %v\n%s", err, state)
	names, _ := filepath.Glob(c.path("*.log")) // the pattern is well formed
	for _, name := range names {
		const tail = 3 << 10
		text, err := os.ReadFile(name)
		t.Logf("--- %s: %v\n%s", filepath.Base(name), err, text[max(0, len(text)-tail):])
	}
	select {
	case <-c.stopped:
	default:
		c.node.Send("exit") // and it prints the logs of the kubelet, containerd and the pods
		defer time.AfterFunc(30*time.Second, c.node.Kill).Stop()
	}
	output, _, err := c.node.Result()
	if err != nil {
		output = err.Error() // which has the kernel's messages too
	}
	t.Logf("--- the node\n%s", output)
}

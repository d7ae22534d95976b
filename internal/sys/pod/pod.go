// Package pod tells whether the process runs under Kubernetes, and has the remedies
// that apply there. A pod has no sudo: its limits and privileges come from its
// manifest, and from the settings of its node.
package pod

import (
	"fmt"
	"os"
	"strings"
)

// Variable is set by the kubelet in every container.
const Variable = "KUBERNETES_SERVICE_HOST"

// Inside reports whether the process is in a pod.
func Inside() bool { return os.Getenv(Variable) != "" }

// Or returns inPod in a pod, and elsewhere anywhere else.
func Or(inPod, elsewhere string) string {
	if Inside() {
		return inPod
	}
	return elsewhere
}

// Remedies for a pod.
const (
	LockedMemory = "on the node, set LimitMEMLOCK=infinity for containerd's or CRI-O's service; the capability IPC_LOCK helps only a container that runs as root"
	DeviceAccess = "set runAsUser and runAsGroup in the pod's securityContext, and device_ownership_from_security_context = true in the node's containerd or CRI-O settings"
	DeviceAbsent = "ask for the device plugin's resource in resources.limits"
	RDMAAbsent   = DeviceAbsent + `, and give that resource "isRdma": true in the plugin's settings`
	Privileged   = "set privileged: true and runAsUser: 0 in the container's securityContext, or use a node with an IOMMU"
	OwnCPUs      = "give every container of the pod equal requests and limits, with a whole number in resources.limits.cpu, on a node whose kubelet has cpuManagerPolicy: static"
)

// RaiseLockedMemory is the remedy for reaching that limit, in a pod or not.
func RaiseLockedMemory() string {
	return Or(LockedMemory, "raise it with ulimit -l unlimited or LimitMEMLOCK=infinity, or grant CAP_IPC_LOCK")
}

// Capabilities is the remedy for lacking some, which are named as in cap_net_raw.
func Capabilities(names ...string) string {
	list := strings.ReplaceAll(strings.ToUpper(strings.Join(names, ", ")), "CAP_", "")
	return "add [" + list + "] to the container's securityContext.capabilities, with runAsUser: 0"
}

// Hugepages is the remedy for lacking hugepages, where so many bytes are wanted in all.
func Hugepages(pageSize, total int64) string {
	return fmt.Sprintf("raise resources.limits.hugepages-%s to %s", quantity(pageSize), quantity((total+pageSize-1)/pageSize*pageSize))
}

// quantity writes a multiple of 1 KiB as Kubernetes does.
func quantity(bytes int64) string {
	n, unit := bytes>>10, 0
	for ; unit < 2 && n%1024 == 0; unit++ {
		n >>= 10
	}
	return fmt.Sprint(n, [...]string{"Ki", "Mi", "Gi"}[unit])
}

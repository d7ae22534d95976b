apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration

# A node needs these three for gopmd. The rest suits the guest.
cpuManagerPolicy: static
topologyManagerPolicy: single-numa-node
reservedSystemCPUs: "0"

containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
runtimeRequestTimeout: 5m
localStorageCapacityIsolation: false
evictionHard: {memory.available: 20Mi}

# Nothing outside the test can reach this kubelet. Never copy these two to a real node.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

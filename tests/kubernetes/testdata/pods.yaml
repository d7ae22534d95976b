# Pods that are given less than the manifest asks for. Each ends by itself.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: half-a-cpu}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: forwarder
          image: localhost/gopmd:1
          args: [fwd, "--vdev=net_null0,no-rx=1", --no-telemetry, --duration=0.2, --json]
          resources:
            limits: {cpu: 500m, memory: 256Mi, hugepages-2Mi: 64Mi, example.com/dataplane: "1"}
          securityContext: &rights {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: little-memory}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: *user
      containers:
        - name: forwarder
          image: localhost/gopmd:1
          args: [fwd, --vdev=net_null0, --total-num-mbufs=100000, --duration=0.2]
          resources:
            limits: {cpu: "1", memory: 128Mi}
          securityContext: *rights

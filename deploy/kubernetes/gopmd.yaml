# A forwarder on each labelled node, without root or capabilities. See docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: gopmd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gopmd
  namespace: gopmd
spec:
  selector:
    matchLabels: {app: gopmd}
  template:
    metadata:
      labels: {app: gopmd}
    spec:
      nodeSelector: {example.com/dataplane: "true"}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532 # The container runtime gives the VFIO device to this user and group.
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: forwarder
          image: localhost/gopmd:1
          # gopmd finds the pod's device, CPUs and hugepages by itself.
          args:
            - fwd
            - --require-huge # Fail, rather than fall back to ordinary pages.
            - --forward-mode=macswap
            - --idle=sleep # Remove this to poll without pause, for the lowest latency.
            - --metrics=0.0.0.0:9876
          ports:
            - {name: metrics, containerPort: 9876}
          resources:
            limits: # Requests default to these, so the pod gets CPUs of its own.
              cpu: "2"
              memory: 256Mi
              hugepages-2Mi: 256Mi
              example.com/dataplane: "1"
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6 # This also allows a minute for starting.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: sockets, mountPath: /tmp} # For gopmd top and gopmd capture.
      volumes:
        - {name: sockets, emptyDir: {}}

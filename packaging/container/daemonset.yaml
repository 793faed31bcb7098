# devplugd for nodes without systemd. Put the image that you built from Containerfile in place of DEVPLUGD_IMAGE.
apiVersion: v1
kind: ConfigMap
metadata:
  name: devplugd
  namespace: kube-system
data:
  config.yaml: |
    resources:
      - name: example.com/fuse
        paths: [/dev/fuse]
        replicas: 10
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devplugd
  namespace: kube-system
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: devplugd }
  template:
    metadata:
      labels: { app.kubernetes.io/name: devplugd }
    spec:
      nodeSelector: { kubernetes.io/os: linux }
      priorityClassName: system-node-critical
      tolerations: [{ operator: Exists }]
      # Lets the pod start before the CNI plugin is ready, and discover cameras on the node's interfaces.
      hostNetwork: true
      # Akri and DRA need this on, and a serviceAccountName.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      containers:
        - name: agent
          image: DEVPLUGD_IMAGE
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          resources:
            requests: { cpu: 10m, memory: 64Mi }
          # Replaces systemd's watchdog: the event loop that serves kubelet also answers this probe.
          livenessProbe:
            exec: { command: [/usr/bin/devplugd, status] }
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            # Where SELinux enforces, an ordinary container may not reach kubelet's sockets.
            seLinuxOptions: { type: spc_t }
          # The default path is under /dev, which is mounted from the node here.
          terminationMessagePath: /termination-log
          # Host directories are mounted at their host paths, since the agent gives kubelet the paths that it sees.
          volumeMounts:
            - { name: config, mountPath: /etc/devplugd, readOnly: true }
            - { name: dev, mountPath: /dev, readOnly: true }
            - { name: udev, mountPath: /run/udev, readOnly: true }
            - { name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: HostToContainer }
            - { name: state, mountPath: /var/lib/devplugd }
            - { name: runtime, mountPath: /run/devplugd }
            - { name: cdi, mountPath: /var/run/cdi }
            - { name: handlers, mountPath: /var/lib/akri }
      volumes:
        - { name: config, configMap: { name: devplugd } }
        - { name: dev, hostPath: { path: /dev } }
        - { name: udev, hostPath: { path: /run/udev, type: DirectoryOrCreate } }
        - { name: kubelet, hostPath: { path: /var/lib/kubelet, type: Directory } }
        - { name: state, hostPath: { path: /var/lib/devplugd, type: DirectoryOrCreate } }
        - { name: runtime, hostPath: { path: /run/devplugd, type: DirectoryOrCreate } }
        - { name: cdi, hostPath: { path: /var/run/cdi, type: DirectoryOrCreate } }
        - { name: handlers, hostPath: { path: /var/lib/akri, type: DirectoryOrCreate } }

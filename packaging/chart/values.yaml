# host: a DaemonSet installs and upgrades the systemd service on each node. Pods then outlive a reboot.
# pod: the agent runs in the DaemonSet itself, for nodes with no systemd or a read-only root.
mode: host

# The nodes' config, with the keys of /etc/devplugd/config.yaml. Quote USB IDs, as in vendor: "0403".
config:
  kubeconfig: kubelet
  cluster: {}

image:
  # The name that the image has after `ctr -n k8s.io images import`.
  repository: localhost/devplugd
  # Default: the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  requests: { cpu: 10m, memory: 64Mi }
# How many nodes are upgraded at a time. A node that fails holds up the rest.
maxUnavailable: 10%
# For every container of the chart.
extraEnv: []

# For mode: pod.
pod:
  # kubelet: use kubelet's own credentials, from kubeconfigDirectory.
  # serviceAccount: use the pod's, for a kubelet that runs a credential plugin. It has rights over all nodes and pods.
  credentials: kubelet
  kubeconfigDirectory: /etc/kubernetes
  # Where the container runtime's socket is.
  runtimeDirectory: /run/containerd
  # Further directories of the host, which the agent sees read-only at the same paths.
  hostPaths: []

dra:
  enabled: false
  # The resources of DeviceOffers that need a DeviceClass. Those in config get one anyway.
  resources: []

akri:
  enabled: false
  # The namespaces whose Secrets and ConfigMaps the agents may read.
  readSecrets: []
  controller:
    replicas: 1
    hostNetwork: false

nvidia:
  enabled: false
  # Laid over the resource nvidia.com/gpu, such as replicas: 4.
  resource: {}
  # For mode: pod. NVIDIA's runtime gives the pod the driver.
  runtimeClassName: nvidia

monitoring:
  # With podMonitor, the agents listen on this port of their nodes.
  port: 9400
  podMonitor: false
  rules: false
  dashboard: false
  # For the PodMonitor and the PrometheusRule, if Prometheus selects those by label.
  labels: {}

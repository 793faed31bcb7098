# The API server's objects. Each ResourceClaim is prepared. `device` is a replica's name in its ResourceSlice.
objects:
  - apiVersion: v1
    kind: Node
    metadata: { name: node-1 }
    status: { conditions: [{ type: Ready, status: "True" }] }
  - apiVersion: v1
    kind: Secret
    metadata: { namespace: default, name: login }
    data: { password: aHVudGVyMg== }
  - apiVersion: akri.sh/v0
    kind: Configuration
    metadata: { namespace: default, name: camera }
    spec:
      discoveryHandler: { name: udev, discoveryDetails: 'udevRules: [''KERNEL=="video[0-9]*"'']' }
      capacity: 2
      brokerProperties: { FORMAT: jpeg }
  - apiVersion: akri.sh/v0
    kind: Configuration
    metadata: { namespace: default, name: echo }
    spec:
      discoveryHandler:
        name: debugEcho
        discoveryDetails: "descriptions: [foo0]"
        discoveryProperties:
          - { name: USER, value: admin }
          - { name: PASSWORD, valueFrom: { secretKeyRef: { name: login, key: password } } }
      capacity: 2
      brokerSpec: { brokerPodSpec: { containers: [{ name: broker, image: example.com/broker }] } }
      instanceServiceSpec: { ports: [{ port: 80 }] }
      configurationServiceSpec: { ports: [{ port: 80 }] }
  - apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    metadata: { namespace: default, name: meters, uid: claim-1 }
    status:
      allocation:
        devices:
          results:
            - { request: first, driver: meter.example.com, pool: node-1, device: usb-c-if00-ttyusb-1-bd8371846300 }
            - { request: second, driver: meter.example.com, pool: node-1, device: usb-d-if00-ttyusb-15cb188b7ad1 }
  - apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    metadata: { namespace: default, name: gpu, uid: claim-2 }
    status:
      allocation:
        devices:
          results:
            [
              {
                request: main,
                driver: l4.nvidia.com,
                pool: node-1,
                device: gpu-00000004-0000-4000-8000-000000000000-f7997a3d0231,
              },
            ]

# What the external handler lists.
handler:
  name: sensors
  devices:
    - id: sensor/0
      properties: { CHANNEL: "0" }
      deviceSpecs: [{ hostPath: $ROOT/dev/sensor0, containerPath: /dev/sensor0, permissions: rw }]
      mounts: [{ hostPath: $ROOT/etc, containerPath: /calibration, readOnly: true }]
    - id: sensor-1
      properties: { CHANNEL: "1", UNIT: kelvin }
      deviceSpecs: [{ hostPath: $ROOT/dev/sensor1, containerPath: /dev/sensor1, permissions: r }]

# Pods of the device plugin API, admitted in this order.
pods:
  virtual: { resource: example.com/virtual, amount: 3 }
  modem: { resource: example.com/modem }
  sticks: { resource: example.com/stick, amount: 3 }
  accelerator: { resource: example.com/accelerator }
  sensors: { resource: example.com/sensor, amount: 2 }
  generic: { resource: example.com/generic }
  cpus: { resource: windriver.com/isolcpus, amount: 2 }
  gpu: { resource: nvidia.com/gpu }
  mig: { resource: nvidia.com/mig-1g.5gb, amount: 2 }
  cdi: { resource: nvidia.com/cdi }
  one-camera: { resource: akri.sh/camera-1b4b02 }
  any-camera: { resource: akri.sh/camera }
  any-echo: { resource: akri.sh/echo }

# Added to the kernel's log once the pods are admitted.
kernelLog: "4,1,1000,-;NVRM: Xid (PCI:0000:a1:00): 79, pid='<unknown>', name=<unknown>\n"

# Allocate is called with an unknown ID on this resource, so that status, doctor and the metrics have a problem to show.
refused: example.com/absent

# Run beside the agent, with DEVPLUGD_CONFIG set. The exit status is recorded, and the output if it is JSON.
beside:
  - status --json
  - doctor --json
  - discover --json
  - reload
  - wait-kubelet --timeout 5

# Run with no agent. The exit status is recorded, and the output as JSON or YAML. NAME=VALUE sets a variable.
alone:
  - check --json
  - check --json --config $ROOT/vendors/generic.yaml
  - discover --all --json
  - doctor --json
  - manifests dra --namespace devices
  - manifests akri --read-secrets cameras
  - import isolcpu_plugin -v=5 -logtostderr -log_dir /tmp -alsologtostderr=true
  - import generic-device-plugin --config $ROOT/vendors/generic.yaml
  - >-
    DOMAIN=squat.ai LOG_LEVEL=debug LISTEN=:9000 PLUGIN_DIRECTORY=/opt/plugins
    import generic-device-plugin --config $ROOT/vendors/generic.yaml
  - import nvidia-device-plugin --config-file $ROOT/vendors/nvidia.yaml
  - >-
    CONFIG_FILE=$ROOT/vendors/nvidia-mps.yaml MPS_ROOT=/run/nvidia/mps DEVICE_DISCOVERY_STRATEGY=nvml
    PASS_DEVICE_SPECS=true DEVICE_LIST_STRATEGY=volume-mounts DEVICE_ID_STRATEGY=index NVIDIA_DRIVER_ROOT=/opt/driver
    DP_DISABLE_HEALTHCHECKS=94 DP_ENABLE_HEALTHCHECKS=13 import nvidia-device-plugin
  - >-
    import nvidia-device-plugin --device-discovery-strategy nvml --mig-strategy=single --fail-on-init-error=false
    --nvidia-driver-root /opt/driver --dev-root / --gds-enabled --mofed-enabled --gdrcopy-enabled --pass-device-specs
    --device-list-strategy cdi-annotations --device-id-strategy uuid --cdi-annotation-prefix a.io/
    --nvidia-ctk-path /opt/ctk --imex-channel-ids 0 --imex-required --kubelet-socket /opt/plugins/kubelet.sock
    --cdi-feature-flags one --cdi-disable-hooks two --cdi-enabled-hooks three --shared-devices-allocation-policy packed

# Agents in a vendor's place. Each gives one device to a pod.
vendors:
  - as isolcpu_plugin -v=4
  - >-
    as generic-device-plugin --domain example.org --listen 127.0.0.1:$PORT --log-level warn
    --plugin-directory $ROOT/kubelet/device-plugins
    --device {"name":"full","groups":[{"count":2,"paths":[{"path":"/dev/full"}]}]}

version: v1
flags:
  migStrategy: mixed
  failOnInitError: false
  nvidiaDriverRoot: /run/nvidia/driver
  nvidiaDevRoot: /
  gdsEnabled: true
  mofedEnabled: true
  gdrcopyEnabled: true
  deviceDiscoveryStrategy: nvml
  plugin:
    passDeviceSpecs: true
    deviceListStrategy: [envvar, cdi-cri]
    deviceIDStrategy: index
    cdiAnnotationPrefix: nvidia.cdi.k8s.io/
    nvidiaCTKPath: /opt/bin/nvidia-ctk
    sharedDevicesAllocationPolicy: packed
imex: { channelIDs: [0], required: true }
sharing:
  timeSlicing:
    renameByDefault: true
    failRequestsGreaterThanOne: true
    resources: [{ name: nvidia.com/gpu, replicas: 4 }, { name: mig-1g.5gb, replicas: 2 }]

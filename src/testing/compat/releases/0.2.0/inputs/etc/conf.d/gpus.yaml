resources:
  - name: nvidia.com/gpu
    nvidia:
      <<: &host
        discovery: nvidia-smi
        driverRoot: $ROOT/driver
        procDir: $ROOT/driver/proc
        kernelLog: $ROOT/driver/kmsg
        timeoutSeconds: 600
        health: { ignoreXids: [94], fatalXids: [13], recoverAfterSeconds: 600 }
      gpus: [0, 1]
      share: [{ gpus: 0, replicas: 2 }]
      passDeviceSpecs: true
      features: [gds]
  - name: nvidia.com/mig-1g.5gb
    nvidia:
      <<: *host
      migProfile: 1g.5gb
      idStrategy: index
      listStrategy: volume-mounts
  - name: nvidia.com/cdi
    nvidia:
      <<: *host
      gpus: 3
      onePerContainer: true
      listStrategy: [cdi-cri, cdi-annotations]
      cdi: { hookPath: $ROOT/driver/usr/bin/nvidia-ctk, directory: $ROOT/cdi, annotationPrefix: nvidia.cdi.k8s.io/ }
  - name: nvidia.com/l4
    api: dra
    nvidia:
      <<: *host
      exclude: "*A100"

version: 1
nodeName: node-1
kubeconfig: $ROOT/kubeconfig
listen: 127.0.0.1:$PORT
registration: direct
log: { level: warn, format: json }
kubelet:
  rootDir: $ROOT/kubelet
  devicePluginsDir: $ROOT/kubelet/device-plugins
  runtimeSocket: $ROOT/kubelet/cri.sock
directories:
  state: $ROOT/state
  runtime: $ROOT/runtime
  sys: $ROOT/sys
  dev: $ROOT/dev
  udev: $ROOT/udev
  cdi: $ROOT/cdi
  handlers: $ROOT/handlers
handlers: { graceSeconds: 600 }
akri:
  namespaces: [default]
  propertyNamespaces: [shared]
  allowDevices: []
  debugEcho: { shared: true, availabilityFile: $ROOT/debug-echo }
  onvif: { interfaces: [], addresses: [], intervalSeconds: 30 }
  opcua: { intervalSeconds: 30 }

resources:
  - name: example.com/virtual
    paths: ["/dev/{null,zero}"]
    replicas: 2
    placement: pack
    containerPath: /dev/virtual
    permissions: r
    mounts: [$ROOT/etc, { hostPath: $ROOT/vendors, containerPath: /settings, readOnly: true }]
    env: { MODE: test }
    checkBeforeStart: true
    socket: virtual.sock
  - name: example.com/modem
    paths: $ROOT/dev/modem
    ids: port
    registration: plugin-watcher
  - name: example.com/stick
    usb: { vendor: 10c4, product: ea60, subsystem: tty, interface: 00 }
    envFromAttributes: { SERIAL: serial, PORT: port }
    vanished: unhealthy-while-held
  - name: example.com/accelerator
    udev: 'SUBSYSTEM=="apex", ATTRS{vendor}=="0x1ac1"'
    group: hardware
    replicas: 2
    replicaIds: numbered
  - name: example.com/absent
    usb: { port: 9-9 }
    registerEmpty: true
  - name: example.com/meter
    api: dra
    usb: [{ vendor: 0403, serial: C, subsystem: tty }, { vendor: 0403, serial: D, subsystem: tty }]
    containerPath: /dev/meter
    replicas: 2
    env: { BAUD: "9600" }
    mounts: [{ hostPath: $ROOT/etc, containerPath: /calibration, readOnly: true }]
  - name: example.com/sensor
    handler:
      name: sensors
      details: "bus: 1"
      properties: { SITE: north }
      secretFiles: { PASSWORD: $ROOT/etc/password }
  - name: example.com/generic
    generic:
      - count: 2
        paths:
          - { path: /dev/full, mountPath: /dev/devices/, permissions: rw }
          - { path: /dev/random, type: Mount, readOnly: true, limit: 2 }
          - { path: /dev/devplugd-absent, optional: true }
  - name: windriver.com/isolcpus
    isolatedCpus: true

domain: example.org
log-level: warn
devices:
  - name: audio
    groups:
      - count: 10
        paths:
          - { path: /dev/snd/controlC*, mountPath: /dev/snd/controlC0, limit: 2, permissions: rw }
          - { path: /etc/asound.conf, type: Mount, readOnly: true, optional: true }
  - name: zigbee
    groups: [{ usb: [{ vendor: "10c4", product: "ea60", serial: A }] }]

# Prometheus alert rules for devplugd. They expect the scrape job to be named devplugd.
groups:
  - name: devplugd
    rules:
      - alert: DevplugdDown
        expr: up{job="devplugd"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer
          description: New pods get no devices there. See journalctl -u devplugd.
      - alert: DevplugdResourceNotRegistered
        expr: devplugd_registration_state{state=~"unregistered|scanning"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Kubelet on {{ $labels.instance }} does not hold {{ $labels.resource }}
          description: Run devplugd doctor there for the cause.
      - alert: DevplugdDevicesLost
        expr: devplugd_devices{health="healthy"} < max_over_time(devplugd_devices{health="healthy"}[1h])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} has fewer healthy devices than it had"
          description: Run devplugd discover there to see what is missing.
      - alert: DevplugdDeviceUnhealthy
        expr: devplugd_devices{health="unhealthy"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} has an unhealthy device"
          description: Run devplugd status there for the reason.
      - alert: DevplugdContainerStale
        expr: devplugd_containers_without_device{state="stale"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} may reach the wrong device of {{ $labels.resource }}
          description: It could not be repaired after a replug. Delete the pod; devplugd doctor on {{ $labels.instance }} has the cause.
      - alert: DevplugdContainerWithoutDevice
        expr: devplugd_containers_without_device{state!="stale"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} waits for its device of {{ $labels.resource }}
          description: Plug the device in again on {{ $labels.instance }}, or delete the pod so that its replacement gets another.
      - alert: DevplugdAllocationsFailing
        expr: increase(devplugd_allocations_total{result="error"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Pods on {{ $labels.instance }} are being refused {{ $labels.resource }}
          description: See journalctl -u devplugd.
      - alert: DevplugdRegistrationFlapping
        expr: increase(devplugd_recovery_duration_seconds_count[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} keeps losing its registration"
          description: Kubelet is restarting, or another plugin has the same name.
      - alert: DevplugdProblem
        expr: devplugd_problems{topic!="translation"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} has a problem of the kind {{ $labels.topic }}
          description: Run devplugd doctor there for the cause and the fix.

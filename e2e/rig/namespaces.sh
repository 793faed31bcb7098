# shellcheck shell=bash
# Keeps the cluster apart from the machine that runs it.

# Moves this process into a new cgroup below its current one, in every hierarchy.
enter_cgroups() {
  local controller path mount group file
  while IFS=: read -r _ controller path; do
    mount=/sys/fs/cgroup/${controller#name=}
    [[ -z $controller && -d /sys/fs/cgroup/unified ]] && mount=/sys/fs/cgroup/unified
    group=$mount$path/devplugd-rig
    mkdir -p "$group"
    echo "$group" >>"$dir/cgroups"
    if [[ $controller == cpuset ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$mount$path/$file" >"$group/$file"; done
    fi
    echo $$ >"$group/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
}

remount_cgroups() {
  local controller path unified=
  [[ -f /sys/fs/cgroup/cgroup.controllers ]] && unified=yes
  umount --recursive /sys/fs/cgroup
  if [[ $unified ]]; then mount -t cgroup2 cgroup2 /sys/fs/cgroup; return; fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cut -d: -f2 /proc/self/cgroup | grep . | while read -r controller; do
    path=/sys/fs/cgroup/${controller#name=}
    mkdir "$path"
    [[ $controller == name=* ]] && controller=none,$controller
    mount -t cgroup -o "$controller" cgroup "$path"
  done
}

# PID 1 of the namespaces: hides the host's paths and kernel settings, then becomes systemd.
init() {
  local path layer setting
  ip link set lo up
  ip link add node0 type bridge
  ip addr add 192.0.2.1/24 dev node0
  ip link set node0 up
  ip route add default dev node0
  for path in /run /var/log /var/tmp; do mount -t tmpfs tmpfs $path; done
  for path in /etc /usr /opt /var/lib; do
    layer=$dir/overlay$path
    mkdir -p "$layer/upper" "$layer/work"
    mount -t overlay -o "lowerdir=$path,upperdir=$layer/upper,workdir=$layer/work" overlay $path
  done
  mkdir -p /var/lib/kubelet /etc/cni/net.d /run/cdi "$dir/kubelet"
  mount --bind "$dir/kubelet" /var/lib/kubelet
  rm -f /etc/resolv.conf
  echo "nameserver 127.0.0.1" >/etc/resolv.conf # lookups fail at once instead of stalling
  echo rig-node >/etc/hostname
  hostname rig-node
  echo '{"cniVersion":"0.3.1","name":"lo","type":"loopback"}' >/etc/cni/net.d/lo.conf
  remount_cgroups
  # kubelet rewrites these machine-wide settings unless they already read as it wants.
  mount --bind -o ro /proc/sys /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    path=/run/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$path"
    mount --bind "$path" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  write_kubelet_kubeconfig
  write_units
  exec env -i container=rig SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/systemd/transient:/run/systemd/system:/usr/lib/systemd/system \
    SYSTEMD_GENERATOR_PATH=/run/none /lib/systemd/systemd --system --unit multi-user.target --log-target journal
}

# shellcheck shell=bash
# Writes the image, certificates, configs and units of the cluster.

# No image registry is needed: the one image, also the sandbox image, is made from busybox.
write_image() {
  local image=$dir/image applet digest
  mkdir -p "$image/root/bin"
  cp /bin/busybox "$image/root/bin/"
  for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "$image/root/bin/$applet"; done
  tar -C "$image/root" -cf "$image/layer.tar" .
  digest=$(sha256sum "$image/layer.tar" | cut -d' ' -f1)
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":["/bin/sleep","2147483647"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$digest" >"$image/config.json"
  echo '[{"Config":"config.json","RepoTags":["localhost/busybox:rig"],"Layers":["layer.tar"]}]' >"$image/manifest.json"
  tar -C "$image" -cf "$dir/image.tar" layer.tar config.json manifest.json
}

write_certificate() { # NAME SUBJECT OPENSSL_ARGS...
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
    -keyout "$dir/pki/$1.key" -out "$dir/pki/$1.crt" -subj "$2" "${@:3}" 2>/dev/null
}

write_configs() {
  local signed=(-CA "$dir/pki/ca.crt" -CAkey "$dir/pki/ca.key" -addext basicConstraints=CA:FALSE)
  mkdir -m 700 "$dir/pki"
  write_certificate ca /CN=rig
  write_certificate apiserver /CN=apiserver "${signed[@]}" -addext subjectAltName=IP:127.0.0.1,IP:192.0.2.1
  write_certificate admin /O=system:masters/CN=admin "${signed[@]}"
  write_certificate node /O=system:nodes/CN=system:node:rig-node "${signed[@]}"
  openssl genrsa -out "$dir/pki/sa.key" 2048 2>/dev/null
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: rig
clusters: [{name: rig, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $dir/pki/ca.crt}}]
users: [{name: admin, user: {client-certificate: $dir/pki/admin.crt, client-key: $dir/pki/admin.key}}]
contexts: [{name: rig, context: {cluster: rig, user: admin}}]
END
  cat >"$dir/containerd.toml" <<END
version = 2
root = "$dir/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:rig"
  enable_cdi = true
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
END
  cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
oomScoreAdj: 0
nodeStatusUpdateFrequency: 1s
resolvConf: ""
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
}

# As kubeadm leaves it: a node's identity, with the certificate and its key in one file behind a link.
write_kubelet_kubeconfig() {
  local current=/var/lib/kubelet/pki/kubelet-client-current.pem
  mkdir -p /etc/kubernetes "${current%/*}"
  cat "$dir/pki/node.crt" "$dir/pki/node.key" | install -m 600 /dev/stdin "${current/current/first}"
  ln -s "${current/current/first}" $current
  cat >/etc/kubernetes/kubelet.conf <<END
apiVersion: v1
kind: Config
current-context: rig
clusters: [{name: rig, cluster: {server: "https://127.0.0.1:6443", certificate-authority-data: $(base64 -w0 "$dir/pki/ca.crt")}}]
users: [{name: node, user: {client-certificate: $current, client-key: $current}}]
contexts: [{name: rig, context: {cluster: rig, user: node}}]
END
}

write_unit() { # NAME TYPE COMMAND...
  printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=%s\nKillMode=process\nExecStart=%s\n' "$2" "${*:3}" \
    >"/run/systemd/system/$1.service"
}

# systemd is shown only these units, so none of the host's (tmpfiles, sysctl, ...) can run.
write_units() {
  local target pki=$dir/pki gates=${GATES:+--feature-gates=$GATES}
  local client="--kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 $gates"
  mkdir -p /run/systemd/system /etc/systemd/system
  mount -t tmpfs tmpfs /etc/systemd/system
  for target in sysinit basic shutdown sockets network network-online local-fs; do
    printf '[Unit]\nDefaultDependencies=no\n' >"/run/systemd/system/$target.target"
  done
  printf '[Unit]\nWants=systemd-journald.service\n' >/run/systemd/system/multi-user.target
  cp /lib/systemd/system/systemd-journald.socket /run/systemd/system/
  mount -t tmpfs tmpfs /usr/lib/systemd/system
  # Container images ship this file to stop packages from starting their services.
  [[ $(findmnt -n -o FSTYPE -T /usr/sbin) == overlay ]] && rm -f /usr/sbin/policy-rc.d
  printf '[Unit]\nDefaultDependencies=no\nRequires=systemd-journald.socket\n[Service]\nType=notify\nStandardOutput=null\nExecStart=/lib/systemd/systemd-journald\n' \
    >/run/systemd/system/systemd-journald.service
  printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nRateLimitBurst=0\n' >/etc/systemd/journald.conf
  write_unit etcd exec "$bin/etcd" --data-dir "$dir/etcd"
  write_unit containerd notify /usr/bin/env "PATH=$runtime:/usr/sbin:/usr/bin" containerd --config "$dir/containerd.toml"
  write_unit apiserver exec "$bin/kube-apiserver" --etcd-servers http://127.0.0.1:2379 \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --client-ca-file "$pki/ca.crt" --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged \
    --advertise-address 192.0.2.1 --service-cluster-ip-range 198.51.100.0/24 \
    --kubelet-preferred-address-types InternalIP --shutdown-watch-termination-grace-period 2s \
    --service-account-issuer https://rig --service-account-key-file "$pki/sa.key" \
    --service-account-signing-key-file "$pki/sa.key" "$gates"
  write_unit scheduler exec "$bin/kube-scheduler" "$client"
  write_unit controllers exec "$bin/kube-controller-manager" "$client" \
    --root-ca-file "$pki/ca.crt" --service-account-private-key-file "$pki/sa.key"
  write_unit kubelet notify "$bin/kubelet" --config "$dir/kubelet.yaml" --kubeconfig /etc/kubernetes/kubelet.conf \
    --container-runtime-endpoint unix:///run/containerd/containerd.sock --node-ip 192.0.2.1 -v 2 "$gates" '$KUBELET_EXTRA_ARGS'
  # Kubelet waits a second before it admits pods, unless it has its Node within its first few milliseconds. On one
  # machine it now and then does, and no plugin can then be in time. So after a power cut the server answers late.
  cat >>/run/systemd/system/kubelet.service <<'END'
ExecStartPre=-/bin/sh -c 'test -e /run/distant-apiserver && systemctl kill --signal STOP apiserver'
ExecStartPost=-/bin/sh -c 'rm /run/distant-apiserver 2>/dev/null && sleep 0.1 && systemctl kill --signal CONT apiserver'
ExecStopPost=-/bin/sh -c 'test -e /run/distant-apiserver && systemctl kill --signal CONT apiserver'
END
}

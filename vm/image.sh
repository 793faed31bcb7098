# shellcheck shell=bash
# Builds the machine's root file system from Debian, once, and a fresh disk from it for each boot.

HOST_PACKAGES=(qemu-system-x86 mmdebstrap e2fsprogs socat openssh-client)
GUEST_PACKAGES=systemd-sysv,udev,dbus,kmod,linux-image-amd64,tiny-initramfs,containerd,runc,crun,openssh-server,iproute2,procps

install_programs() {
  local program
  for program in qemu-system-x86_64 mmdebstrap mke2fs socat ssh; do
    command -v $program >/dev/null && continue
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${HOST_PACKAGES[@]}" >/dev/null
    return
  done
}

build_image() {
  local root=$image/root mirror
  [[ -f $image/packages && $(<"$image/packages") == "$GUEST_PACKAGES" ]] && return
  apt-get update -qq
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  rm -rf --one-file-system "$image"
  mkdir "$image"
  mmdebstrap --quiet --mode=root --variant=essential --architectures=amd64 --include="$GUEST_PACKAGES" \
    trixie "$root" "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main"
  chroot "$root" mktirfs -m no -M no --include-modules=crc32c_generic,ext4,virtio_blk -o /initrd "$(ls "$root/lib/modules")"
  mv "$root/initrd" "$image/initrd"
  mv "$root"/boot/vmlinuz-* "$image/kernel"
  echo "$GUEST_PACKAGES" >"$image/packages"
}

write_guest_file() { # PATH, with the text on stdin
  install -D -m 644 /dev/stdin "$dir/root$1"
}

write_guest_files() {
  write_guest_file /etc/hostname <<<vm-node
  write_guest_file /etc/hosts <<<"127.0.0.1 localhost vm-node"
  write_guest_file /etc/resolv.conf <<<"nameserver 127.0.0.1"
  write_guest_file /root/.ssh/authorized_keys <"$dir/key.pub"
  write_guest_file /etc/ssh/sshd_config.d/no-pam.conf <<<"UsePAM no"
  write_guest_file /etc/modules-load.d/vfio.conf <<<vfio-pci
  write_guest_file /etc/cni/net.d/lo.conf <<<'{"cniVersion":"0.3.1","name":"lo","type":"loopback"}'
  inside kubectl config view --raw --flatten | sed 's/127\.0\.0\.1/192.0.2.1/' | write_guest_file /etc/kubeconfig
  write_guest_file /etc/systemd/network/rig.network <<END
[Match]
Driver=virtio_net
[Network]
Address=192.0.2.2/24
Gateway=192.0.2.1
LinkLocalAddressing=no
END
  write_guest_file /etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:rig"
  enable_cdi = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { SystemdCgroup = true, BinaryName = "/usr/bin/runc" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
  runtime_type = "io.containerd.runc.v2"
  options = { SystemdCgroup = true, BinaryName = "/usr/bin/crun" }
END
  write_guest_file /etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
nodeStatusUpdateFrequency: 2s
resolvConf: ""
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
  write_guest_file /etc/systemd/system/kubelet.service <<END
[Unit]
After=containerd.service
[Service]
ExecStart=/usr/local/bin/kubelet --config /etc/kubelet.yaml --kubeconfig /etc/kubeconfig --node-ip 192.0.2.2 -v 2
Restart=always
[Install]
WantedBy=multi-user.target
END
}

# The tree is made of hard links into the image, so files in it are replaced, never written to.
write_disk() {
  local root=$dir/root
  cp -al "$image/root" "$root"
  ssh-keygen -q -t ed25519 -N '' -f "$dir/key"
  write_guest_files
  cp "$(inside which kubelet)" "$root/usr/local/bin/"
  cp "$cluster/image.tar" "$project/dist/devplugd" "$root/root/"
  rm -f "$root/usr/lib/systemd/system-generators/systemd-ssh-generator"
  systemctl -q --root "$root" enable systemd-networkd kubelet
  systemctl -q --root "$root" mask systemd-networkd-wait-online.service getty.target timers.target \
    e2scrub_reap.service systemd-logind.service
  mke2fs -q -t ext4 -d "$root" "$dir/disk" 4G >/dev/null
  rm -rf "$root"
}

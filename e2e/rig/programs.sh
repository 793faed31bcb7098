# shellcheck shell=bash
# Fetches the programs that the rig runs, unless RIG_PROGRAMS names a folder that has them.

KUBERNETES_PROGRAMS=(etcd helm kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet)
RUNTIME_PROGRAMS=(containerd containerd-shim-runc-v2 ctr promtool)
DEBIAN_PACKAGES=(runc busybox-static iproute2 openssl procps systemd gcc libc6-dev)

missing_programs() {
  local program
  for program in "${KUBERNETES_PROGRAMS[@]}"; do [[ -x $bin/$program ]] || echo "$bin/$program"; done
  for program in "${RUNTIME_PROGRAMS[@]}"; do [[ -x $runtime/$program ]] || echo "$runtime/$program"; done
  for program in runc /bin/busybox ip openssl pgrep cc /lib/systemd/systemd; do
    command -v $program >/dev/null || echo $program
  done
}

install_programs() {
  [[ $(missing_programs) ]] || return 0
  [[ -z ${RIG_PROGRAMS:-} ]] || die "missing: $(missing_programs | xargs)"
  if [[ $(missing_programs) == *"$bin/"* ]]; then
    command -v micromamba >/dev/null || die "install micromamba, or name a folder of programs in RIG_PROGRAMS"
    rm -rf "${home:?}/$K8S"
    micromamba create -y -q -p "$home/$K8S" -c conda-forge \
      "kubernetes-server=$K8S" "kubernetes-node=$K8S" "kubernetes-client=$K8S" etcd kubernetes-helm
  fi
  [[ $(missing_programs) ]] || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${DEBIAN_PACKAGES[@]}" >/dev/null
  [[ $(missing_programs) != *"$runtime/"* ]] || unpack_from_debian_13
  [[ -z $(missing_programs) ]] || die "still missing: $(missing_programs | xargs)"
}

# Debian 12's containerd has no CDI, and its promtool comes only with a server. These go beside the system, not into it.
unpack_from_debian_13() {
  local work=$home/containerd mirror
  local apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$work/sources.list"
    -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mkdir -p "$work/lists/partial" "$work/cache"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download containerd/trixie promtool/trixie)
  find "$work" -maxdepth 1 -name '*.deb' -exec dpkg -x {} "$work" ';'
}

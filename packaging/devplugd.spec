# Wraps the tree that scripts/release/rpm.ts lays out.

# Disables stripping, which would cut the bundled program off the executable.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost

Name: devplugd
Version: %{devplugd_version}
Release: 1
Summary: %{devplugd_summary}
License: %{devplugd_license}
AutoReqProv: no
Requires: glibc >= 2.17
Requires: systemd

%description
One agent, run by systemd, that offers device nodes, USB and udev devices,
NVIDIA GPUs and isolated CPUs through kubelet's device plugin API or DRA.

%install
cp -al %{tree}/. %{buildroot}

%pre
# See src/install/adopt.ts.
if [ "$1" = 1 ] && [ -e /usr/bin/devplugd ]; then touch /run/devplugd.overwritten; else rm -f /run/devplugd.overwritten; fi

%post
if [ "$1" = 1 ]; then event=installed; else event=upgraded; fi
/usr/bin/devplugd package-hook $event

%preun
[ "$1" = 0 ] || exit 0
# An executable that cannot run here, as on too old a CPU, must not make the package impossible to remove.
if /usr/bin/devplugd --version >/dev/null 2>&1; then
  /usr/bin/devplugd package-hook removing
else
  for verb in stop disable; do systemctl $verb devplugd.service devplugd-akri-controller.service || true; done
fi

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

%files
/usr/bin/devplugd
/usr/lib/systemd/system/*.service
/usr/lib/systemd/system/*.socket
/usr/lib/systemd/system/kubelet.service.wants
/usr/lib/systemd/system-preset/*.preset
/usr/share/devplugd
/usr/share/bash-completion/completions/devplugd
/usr/share/zsh/site-functions/_devplugd
/usr/share/fish/vendor_completions.d/devplugd.fish
%doc /usr/share/doc/devplugd
%license /usr/share/licenses/devplugd

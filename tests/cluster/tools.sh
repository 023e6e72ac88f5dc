#!/usr/bin/env bash
# Fetches what the cluster tests run: sshd, Slurm, Prometheus and runc from Debian, and Kubernetes and Helm
# from conda-forge. It all stays in one folder, so that no service is installed on this machine; each
# sandbox lays the Debian files over its own view of /usr.
set -euo pipefail

ROOT=${TEST_ENVIRONMENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/hangwatch-tests}
DEBIAN=(
  busybox-static containerd containernetworking-plugins iproute2 nftables
  openssh-client openssh-server openssl pdsh procps prometheus runc slurm-client slurmctld slurmd
)
KUBERNETES=(kubernetes-{client,node,server}=1.34 kubernetes-helm coredns etcd)

debian() {
  local package merged
  mkdir -p "$1/archives/partial"
  apt-get update -qq
  apt-get install -qq --yes --download-only --reinstall --no-install-recommends \
    -o Debug::NoLocking=1 -o APT::Sandbox::User=root -o Dir::Cache::archives="$1/archives" "${DEBIAN[@]}"
  for package in "$1"/archives/*.deb; do dpkg --extract "$package" "$1"; done
  for merged in bin sbin lib; do
    [ ! -d "$1/$merged" ] || cp -a "$1/$merged" "$1/usr/"
  done
  rm -rf "${1:?}"/{archives,bin,sbin,lib}
}

kubernetes() {
  micromamba create --quiet --yes --prefix "$1" --override-channels -c conda-forge "${KUBERNETES[@]}"
}

fetch() { # what, then its packages: a changed list fetches again
  local folder=$ROOT/$1
  [ "$(cat "$folder/.ready" 2>/dev/null)" != "${*:2}" ] || return 0
  echo "fetching $1 into $folder"
  rm -rf "$folder"
  "$1" "$folder"
  echo "${*:2}" >"$folder/.ready"
}

fetch debian "${DEBIAN[@]}"
fetch kubernetes "${KUBERNETES[@]}"

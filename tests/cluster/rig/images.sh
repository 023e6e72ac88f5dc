#!/usr/bin/env bash
# images.sh ENVIRONMENTS PYTHON: builds three images with no registry, and loads them into containerd.
set -euo pipefail
environments=$1 python=$2
work=$(mktemp -d)

begin() {
  root=$work/$1
  mkdir -p "$root"/usr/{bin,sbin,lib,lib64} "$root"/{etc/ssh,root,run/sshd,home/mpiuser}
  mkdir -m 1777 "$root/tmp"
  for merged in bin sbin lib lib64; do ln -s "usr/$merged" "$root/$merged"; done
  cp /usr/bin/busybox "$root/usr/bin/"
  for tool in sh cp cat env id ls mkdir ps rm sha256sum sleep; do ln -s busybox "$root/usr/bin/$tool"; done
}

add() {
  tar -C / -ch --ignore-failed-read --warning=none --exclude={test,numpy*,pip,*.opt-?.pyc,*.a} "${@#/}" |
    tar -C "$root" -x --keep-directory-symlink --skip-old-files
}

load() { # name, then more of the image's configuration
  local layer=$work/layer.tar digest
  tar -C "$root" -cf "$layer" .
  digest=$(sha256sum <"$layer" | cut -c-64)
  cat >"$work/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/sbin:/usr/bin", "PYTHONPATH=/packages"]${2:+, $2}},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$1:test\"], \"Layers\": [\"layer.tar\"]}]" \
    >"$work/manifest.json"
  tar -C "$work" -c layer.tar config.json manifest.json | ctr --namespace k8s.io images import -
  rm -rf "$root" "$layer"
}

# Process 1 of a pod with a shared PID namespace adopts orphans, and must reap them.
begin pause
load pause '"Entrypoint": ["sh", "-c", "trap exit TERM; while :; do sleep 1000 & wait; done"]'

# What deploy/Dockerfile makes.
begin hangwatch
"$python" -m hangwatch.kubernetes.runtime "$root/opt/hangwatch"
load hangwatch '"User": "65534"'

# A training image: sshd, three MPIs, Python and mpi4py, and nothing of hangwatch.
# PyTorch is too large to copy, so a test mounts it at /packages.
begin training
job_python=$environments/torch/bin/python
stdlib=$("$job_python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
libraries=/usr/lib/$(uname -m)-linux-gnu
add /usr/sbin/sshd /usr/bin/{ssh,mpirun,orted} /usr/share/openmpi /etc/{ld.so.cache,openmpi} \
  "$libraries"/{openmpi/lib/openmpi3,pmix2/lib/pmix,libmpi.so.40} \
  "$libraries"/ld-linux* "$libraries"/lib{stdc++.so.6,dl.so.2,pthread.so.0,rt.so.1,util.so.1} \
  "$job_python" "$environments"/torch/{pyvenv.cfg,lib/*/site-packages/mpi4py} \
  "$environments"/{mpich,openmpi5}/{bin,etc,lib,share,pyvenv.cfg}
mapfile -t modules < <(find "$stdlib" -mindepth 1 -maxdepth 1 ! -name site-packages)
add "${modules[@]}"
mapfile -t needed < <(
  find "$root" -type f \( -name '*.so*' -o -perm -u+x ! -name '*.py' \) -printf '/%P\0' |
    xargs -0 ldd 2>/dev/null | grep -oP '/\S+(?= \(0x)' | xargs realpath -s | sort -u
)
add "${needed[@]}"
printf '#!/bin/sh\nexec %s "$@"\n' "$job_python" >"$root/usr/bin/python3"
printf '#!%s\nfrom torch.distributed.run import main\nmain()\n' "$job_python" >"$root/usr/bin/torchrun"
find "$root" -type d -exec chmod a+rx {} + && chmod +x "$root"/usr/bin/{python3,torchrun}
printf '%s\n' 'root:*:0:0::/root:/bin/sh' 'sshd:*:100:100::/run/sshd:/bin/false' \
  'mpiuser:*:1000:1001::/home/mpiuser:/bin/sh' >"$root/etc/passwd"
printf '%s\n' 'Port 2222' 'HostKey ~/.ssh/id_rsa' 'StrictModes no' 'PidFile none' >"$root/etc/ssh/sshd_config"
printf '%s\n' 'Port 2222' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel ERROR' \
  >"$root/etc/ssh/ssh_config"
load training

#!/usr/bin/env bash
# Process 1 of a sandbox: boot.sh HOSTNAME DEBIAN_FILES VISIBLE_PATH...
# It ends, and the sandbox with it, when its standard input closes, as it does if the tests are killed.
set -euo pipefail
[ $$ = 1 ] || { echo "boot.sh runs only in new namespaces" >&2; exit 1; }
name=$1 debian=$2
shift 2

hostname "$name"
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/{home,sshd,outer-tmp,cgroup} /run/{etc,usr}/{upper,work}
mount -t overlay -o "lowerdir=$debian/usr:/usr,upperdir=/run/usr/upper,workdir=/run/usr/work" overlay /usr
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc

mount --bind /tmp /run/outer-tmp
for private in /tmp /dev/shm /var/lib /var/log /var/spool; do mount -t tmpfs tmpfs "$private"; done
for path in "$@"; do
  [[ $path != /tmp/* ]] || mount --mkdir --bind "/run/outer-tmp/${path#/tmp/}" "$path"
done
umount --lazy /run/outer-tmp

# /sys must show this sandbox's interfaces, and its cgroups as the roots.
mount -t tmpfs tmpfs /run/cgroup
while IFS=: read -r _ controllers _; do
  folder=${controllers#name=}
  case $controllers in
    '') mount --mkdir -t cgroup2 none /run/cgroup/unified ;;
    *) [ ! -d "/sys/fs/cgroup/$folder" ] || mount --mkdir -t cgroup -o "$controllers" none "/run/cgroup/$folder" ;;
  esac
done </proc/self/cgroup
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
mount --move /run/cgroup /sys/fs/cgroup

# Only the network's settings are this sandbox's own; the others are the whole machine's.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# Nothing of the real machine's accounts, names or ssh settings applies here.
rm -rf /etc/ssh /etc/{passwd,group,shadow,nsswitch.conf,hosts,resolv.conf}
printf '%s\n' 'root:*:0:0::/run/home:/bin/sh' 'sshd:*:100:100::/run/sshd:/bin/false' \
  'nobody:*:65534:65534::/:/bin/false' >/etc/passwd
echo 'root:x:0:' >/etc/group
printf '%s: files\n' passwd group hosts >/etc/nsswitch.conf
echo '127.0.0.1 localhost' >/etc/hosts
ip link set lo up

echo ready
read -r || true

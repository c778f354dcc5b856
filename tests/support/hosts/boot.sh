#!/usr/bin/env bash
# boot.sh NAME DISK SSH_FOLDER [INSTALLATION...]: the first process of a test host, in new
# namespaces. Prints "up" when ssh answers. The host goes off when standard input closes.
set -euo pipefail
((BASHPID == 1)) || exit 2 # Anywhere else, these mounts would hide the machine's own folders.

hostname "$1"
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/disk /run/ssh /run/sshd /run/tmp
mount --bind "$2" /run/disk
mount --bind "$3" /run/ssh
mount -t tmpfs tmpfs /run/tmp
for folder in "${@:4}"; do
  if [[ $folder == /tmp/* ]]; then
    mkdir -p "/run$folder"
    mount --bind "$folder" "/run$folder"
  fi
done
mount --rbind /run/tmp /tmp
mount -t tmpfs tmpfs /dev/shm

ip link set lo up
"$(command -v sshd)" -f /run/ssh/sshd_config -E /run/disk/sshd.log
until [[ -s /run/sshd.pid ]]; do sleep 0.005; done
echo up
read -r _ || true

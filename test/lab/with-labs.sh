#!/usr/bin/env bash
# Runs a command that starts labs, and takes down whichever it leaves behind, however it ends.
set -euo pipefail
rigs=$(dirname "$(realpath "$0")")/rigs

export HAWSER_LAB_CACHE=${HAWSER_LAB_CACHE:-/var/cache/hawser-lab}
export PATH=$HAWSER_LAB_CACHE/kubernetes/bin:$PATH:/usr/sbin:/sbin
HAWSER_LAB_DIR=$(mktemp -d /tmp/hawser-lab.XXXX)
export HAWSER_LAB_DIR

own_mounts() { findmnt -rno TARGET "$@" | grep "^$HAWSER_LAB_DIR/" | tac; }

take_down() {
  local dir
  shopt -s nullglob
  for dir in "$HAWSER_LAB_DIR"/guest-*; do "$rigs/vm-lab.sh" stop "$dir" || true; done
  for dir in "$HAWSER_LAB_DIR"/kube-*; do "$rigs/kube-lab.sh" down "$dir" || true; done
  # Drivers, helpers and daemons all name a path of this run. One that is paused, or has outlived its cluster, would hang
  # umount and losetup.
  ps -eww -o pid=,args= | awk 'index($0, ENVIRON["HAWSER_LAB_DIR"] "/") { print $1 }' | xargs -r kill -KILL 2>/dev/null || true
  # Unmounting leaves a frozen filesystem in the kernel.
  own_mounts -t ext4,xfs,btrfs | xargs -r -n1 fsfreeze --unfreeze 2>/dev/null || true
  # A device that is in use goes when its last user does.
  losetup -nO NAME,BACK-FILE | awk -v own="$HAWSER_LAB_DIR/" 'index($2, own) == 1 { print $1 }' | xargs -r losetup -d || true
  own_mounts | xargs -r -n1 umount --no-canonicalize --lazy 2>/dev/null || true
  for dir in "$HAWSER_LAB_DIR"/ceph-*; do "$rigs/ceph-lab.sh" down "$dir" || true; done
  rm -rf --one-file-system "$HAWSER_LAB_DIR"
}
trap take_down EXIT
"$@"

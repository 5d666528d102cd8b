#!/usr/bin/env bash
# Runs a command that starts labs, and takes down whichever it leaves behind, however it ends.
set -euo pipefail
rigs=$(dirname "$(realpath "$0")")/rigs

export HAWSER_LAB_CACHE=${HAWSER_LAB_CACHE:-/var/cache/hawser-lab}
export PATH=$HAWSER_LAB_CACHE/kubernetes/bin:$PATH:/usr/sbin:/sbin
HAWSER_LAB_DIR=$(mktemp -d /tmp/hawser-lab.XXXX)
export HAWSER_LAB_DIR

take_down() {
  local dir
  shopt -s nullglob
  for dir in "$HAWSER_LAB_DIR"/guest-*; do "$rigs/vm-lab.sh" stop "$dir" || true; done
  for dir in "$HAWSER_LAB_DIR"/kube-*; do "$rigs/kube-lab.sh" down "$dir" || true; done
  findmnt -rno TARGET | grep "^$HAWSER_LAB_DIR/" | tac | xargs -r -n1 umount || true
  # A helper's name is a path in its Hawser's data folder. One that outlived its cluster would hang losetup.
  ps -eww -o pid=,args= | awk -v own="$HAWSER_LAB_DIR/" 'index($2, own) == 1 { print $1 }' | xargs -r kill -KILL || true
  for dir in "$HAWSER_LAB_DIR"/ceph-*; do "$rigs/ceph-lab.sh" down "$dir" || true; done
  losetup -nO NAME,BACK-FILE | awk -v own="$HAWSER_LAB_DIR/" 'index($2, own) == 1 { print $1 }' | xargs -r losetup -d || true
  findmnt -rno TARGET | grep "^$HAWSER_LAB_DIR/" | tac | xargs -r -n1 umount || true
  rm -rf --one-file-system "$HAWSER_LAB_DIR"
}
trap take_down EXIT
"$@"

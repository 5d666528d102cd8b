#!/usr/bin/env bash
# Installs what the labs need, and keeps the slow parts in HAWSER_LAB_CACHE. Repeating it costs nothing.
#
#   setup.sh LAB...
#
# Needs root on Debian 12. Kubernetes comes from conda-forge, through micromamba.
set -euo pipefail

LABS='host|etcd|kube|ceph|ceph18|ceph20|guest|node|selinux|arm64|image'
LABS+='|gpg|jq|promtool|prometheus|nomad|argocd|docker|actionlint|helm3|tgt|vault|restic|fio'
CACHE=${HAWSER_LAB_CACHE:-/var/cache/hawser-lab}
RIGS=$(dirname "$(realpath "$0")")/rigs
KUBERNETES=1.34.3
HOST=(e2fsprogs xfsprogs btrfs-progs util-linux cryptsetup-bin curl procps strace attr acl)
ETCD=(etcd-server etcd-client openssl)
CEPH=(ceph-mon ceph-mgr ceph-osd ceph-mds ceph-common ceph-fuse rbd-mirror librados-dev librbd-dev gcc libc6-dev
  qemu-utils qemu-system-common qemu-block-extra fuse3 iproute2)

die() { echo "lab setup: $*" >&2; exit 1; }

# Two of these scripts may run at once, so each step that shares something takes its turn, until its subshell ends.
take_turn() { exec 9>"$CACHE/$1.lock"; flock 9; }

debian() (
  take_turn apt
  local name missing=()
  for name; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  # The labs start their own daemons, so the packages must not start theirs.
  if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
  fi
  apt-get update -qq || true # one unreachable source must not hide the others
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
)

# conda PROGRAM VERSION [PACKAGE]: installs CACHE/PROGRAM/bin/PROGRAM.
conda() {
  [[ ! -x $CACHE/$1/bin/$1 ]] || return 0
  command -v micromamba >/dev/null || die "$1 comes from conda-forge: install micromamba first"
  micromamba create -qy -p "$CACHE/$1" --override-channels -c conda-forge "${3:-$1}=$2"
}

promtool() { debian prometheus; }

# Debian builds it without discovery on Kubernetes.
prometheus() { conda prometheus 2; }

nomad() { conda nomad 1.11; }

vault() { conda vault 2; }

actionlint() { conda actionlint 1; }

# The Helm on the labs' PATH is the newest.
helm3() { conda helm 3 kubernetes-helm; }

# The one program is also each of its servers.
argocd() { helm3; debian redis-server; conda argocd 3 argocd-cli; }

docker() { debian docker.io; }

restic() { debian restic; }

fio() { debian fio; }

gpg() { debian gpg gpg-agent; }

jq() { debian jq; }

# With QEMU's initiator, for hosts whose kernel has none.
tgt() { debian tgt qemu-utils qemu-block-extra; }

host() { debian "${HOST[@]}"; }

etcd() { debian "${ETCD[@]}"; }

kube() {
  host; etcd
  debian containerd runc containernetworking-plugins busybox-static iproute2 iptables nftables
  [[ ! -x $CACHE/kubernetes/bin/kubelet || ! -x $CACHE/kubernetes/bin/helm ]] || return 0
  command -v micromamba >/dev/null || die "Kubernetes comes from conda-forge: install micromamba first"
  micromamba create -qy -p "$CACHE/kubernetes" --override-channels -c conda-forge \
    kubernetes-{server,node,client}="$KUBERNETES" kubernetes-helm
}

ceph() { debian "${HOST[@]}" "${CEPH[@]}"; }

# newer_ceph NAME SUITE: a Debian for with-ceph.sh. It is made again when the list of its packages changes.
newer_ceph() (
  debian mmdebstrap
  take_turn "$1"
  local root=$CACHE/$1 packages=("${HOST[@]}" "${ETCD[@]}" "${CEPH[@]}" mount kmod git ca-certificates)
  [[ $(cat "$root/packages" 2>/dev/null) != "${packages[*]}" ]] || return 0
  rm -rf --one-file-system "$root"
  "$RIGS/debian.sh" "$2" "$root" "${packages[@]}"
  # Debian's bcrypt refuses to load in the manager's subinterpreters, and no module starts. Only the dashboard uses it.
  sed -i '/^import bcrypt$/d' "$root/usr/share/ceph/mgr/mgr_util.py"
  echo "${packages[*]}" >"$root/packages"
)

ceph18() { newer_ceph ceph18 trixie; }

ceph20() { newer_ceph ceph20 forky; }

guest() (
  debian qemu-system-x86 mmdebstrap openssh-client e2fsprogs iproute2
  take_turn guest
  # Rebuilt when its recipe changes. The kernel, which is the slow part, is kept.
  local build_half='/^guest_ssh()/q'
  cmp -s <(sed "$build_half" "$RIGS/vm-lab.sh") <(sed "$build_half" "$CACHE/guest/recipe" 2>/dev/null) && return
  "$RIGS/vm-lab.sh" build "$CACHE/guest"
  cp "$RIGS/vm-lab.sh" "$CACHE/guest/recipe"
)

node() (
  guest; kube
  take_turn node
  local recipe=$CACHE/node/recipe
  [[ $recipe -nt $CACHE/guest/root.img ]] && cmp -s "$RIGS/node-lab.sh" "$recipe" && return
  "$RIGS/node-lab.sh" build "$CACHE/guest" "$CACHE/node"
  cp "$RIGS/node-lab.sh" "$recipe"
)

selinux() (
  node
  take_turn selinux
  local recipe=$CACHE/selinux/recipe
  [[ $recipe -nt $CACHE/node/root.img ]] && return
  "$RIGS/node-lab.sh" add-selinux "$CACHE/node" "$CACHE/selinux"
  touch "$recipe"
)

image() { debian buildah mmdebstrap; }

arm64() (
  debian qemu-system-arm buildah mmdebstrap openssh-client e2fsprogs iproute2 kmod xz-utils busybox-static
  take_turn arm64
  local recipe
  recipe=$(cat "$RIGS/arm64-lab.sh" "$RIGS"/../../../{package-lock.json,deploy/Containerfile,scripts/image.js} | sha256sum)
  [[ $(cat "$CACHE/arm64/recipe" 2>/dev/null) != "$recipe" ]] || return 0
  "$RIGS/arm64-lab.sh" "$CACHE/arm64"
  echo "$recipe" >"$CACHE/arm64/recipe"
)

((EUID == 0)) || die "the labs need root"
mkdir -p "$CACHE"
for lab; do
  [[ $lab =~ ^($LABS)$ ]] || die "unknown lab: $lab"
  "$lab"
done

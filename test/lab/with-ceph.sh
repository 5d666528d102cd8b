#!/usr/bin/env bash
# Runs a command on a later Debian's programs, both daemons and clients. Ceph 18 is Debian 13's, as the image has it,
# and Ceph 20 is that of Debian's testing suite. Its Ceph labs have three OSDs and two active MDSs, unless it says
# otherwise. Kubernetes and the guest do not run here.
#
#   with-ceph.sh 18 npm run test:lab -- suites/ceph.test
set -euo pipefail

enter() {
  local path
  # Node.js stays the host's. It may be in /usr, so it gets another path before that is covered.
  mkdir -p "$root/opt/node"
  mount --bind -o ro "$(dirname "$(realpath "$(command -v node)")")/.." "$root/opt/node"
  ln -sf "$root"/opt/node/bin/{node,npm,npx} "$root/usr/local/bin/"
  for path in /var/lib/dpkg /etc/alternatives /usr /etc/ld.so.cache; do mount --bind -o ro "$root$path" "$path"; done
  export CEPH_LAB_OSDS=${CEPH_LAB_OSDS:-3} CEPH_LAB_MDSS=${CEPH_LAB_MDSS:-2}
  exec "$@"
}

[[ $# -ge 2 && $1 =~ ^(18|20)$ ]] || { echo "usage: ${0##*/} 18|20 COMMAND..." >&2; exit 1; }
"$(dirname "$(realpath "$0")")/setup.sh" "ceph$1"
root=${HAWSER_LAB_CACHE:-/var/cache/hawser-lab}/ceph$1
exec unshare --mount bash -euc "root=\$0; $(declare -f enter); enter \"\$@\"" "$root" "${@:2}"

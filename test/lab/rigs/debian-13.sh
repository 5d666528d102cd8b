#!/usr/bin/env bash
# Makes a small Debian 13 on a Debian 12 host, from the mirror that the host uses.
#
#   debian-13.sh DIR [PACKAGE...]
#
# Needs root, mmdebstrap, and the keys of Debian 13, which debian-archive-keyring has had since Debian 12.11.
set -euo pipefail

(($#)) || { echo "usage: ${0##*/} DIR [PACKAGE...]" >&2; exit 1; }
root=$1; shift
sources=$(sed '/^#/d; s/bookworm/trixie/g' /etc/apt/sources.list.d/debian.sources)

mmdebstrap --quiet --variant=apt ${1:+--include="$*"} --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' trixie "$root" - <<<"$sources"
# Under the name that it has in Debian's own images.
rm -f "$root"/etc/apt/sources.list{,.d/*}
echo "$sources" >"$root/etc/apt/sources.list.d/debian.sources"

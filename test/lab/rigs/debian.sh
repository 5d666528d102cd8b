#!/usr/bin/env bash
# Makes a small Debian of a later release on a Debian 12 host, from the mirror that the host uses.
#
#   debian.sh trixie|forky DIR [PACKAGE...]
#
# Needs root, mmdebstrap, and the keys of Debian 13, which debian-archive-keyring has had since Debian 12.11.
set -euo pipefail

(($# >= 2)) || { echo "usage: ${0##*/} trixie|forky DIR [PACKAGE...]" >&2; exit 1; }
suite=$1 root=$2; shift 2
sources=$(sed "/^#/d; s/bookworm/$suite/g" /etc/apt/sources.list.d/debian.sources)
# A mirror's copy of testing expires within a week. Whether that matters is for the host's apt to say, here too.
expiry=$(apt-config dump Acquire::Check-Valid-Until)

mmdebstrap --quiet --variant=apt ${1:+--include="$*"} ${expiry:+--aptopt="$expiry"} --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' "$suite" "$root" - <<<"$sources"
# Under the name that it has in Debian's own images.
rm -f "$root"/etc/apt/sources.list{,.d/*}
echo "$sources" >"$root/etc/apt/sources.list.d/debian.sources"

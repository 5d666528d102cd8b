#!/usr/bin/env bash
# Builds deploy/Containerfile with no image registry, on a base made from Debian's packages and conda-forge's Node.js.
#
#   image-lab.sh CACHE   write the image localhost/hawser:lab to CACHE/hawser.tar, redoing only what has changed
#
# Needs root, buildah, mmdebstrap and micromamba.
set -euo pipefail

RIGS=$(dirname "$(realpath "$0")")
REPO=$(realpath "$RIGS/../../..")
NODE=24
BASE=localhost/hawser-base:node$NODE-trixie
IMAGE=localhost/hawser:lab

(($# == 1)) || { echo "usage: ${0##*/} CACHE" >&2; exit 1; }
mkdir -p "$1" && CACHE=$(realpath "$1")
export BUILDAH_ISOLATION=chroot BUILDAH_LAYERS=true CONTAINERS_STORAGE_CONF=$CACHE/storage.conf
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' "$CACHE/storage" "$CACHE/run" \
  >"$CONTAINERS_STORAGE_CONF"

# Laid out as the official node image is, as far as the Containerfile can tell.
make_base() {
  local root=$CACHE/root container
  rm -rf --one-file-system "$root"
  "$RIGS/debian.sh" trixie "$root"
  micromamba create -qy -p "$root/opt/node" --override-channels -c conda-forge "nodejs=$NODE"
  rm -rf "$root"/opt/node/{include,share,conda-meta} "$root"/opt/node/lib/*.a
  ln -s /opt/node/bin/{node,npm} "$root/usr/local/bin/"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$root" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    --env NPM_CONFIG_PREFIX=/usr/local "$container"
  buildah commit --quiet --rm "$container" "$BASE"
  rm -rf --one-file-system "$root"
}

build() {
  local inputs
  inputs=$(cd "$REPO" && find deploy/Containerfile scripts/image.js package-lock.json packages/*/{dist,package.json} \
    packages/cli/bin -type f ! -name '*.d.ts' | sort | xargs sha256sum)
  [[ ! -e $CACHE/inputs || $(<"$CACHE/inputs") != "$inputs" ]] || return 0
  rm -f "$CACHE"/{inputs,hawser.tar}
  buildah inspect --type image "$BASE" &>/dev/null || make_base
  # Tagged, so that its layer stays when the image is removed.
  buildah build --quiet --pull-never --build-arg "BASE=$BASE" --target tools --tag localhost/hawser-tools "$REPO/deploy"
  node "$REPO/scripts/image.js" --builder buildah --base "$BASE" --tag "$IMAGE"
  buildah push --quiet "$IMAGE" "docker-archive:$CACHE/hawser.tar:$IMAGE"
  buildah rmi "$IMAGE" >/dev/null
  echo "$inputs" >"$CACHE/inputs"
}

build

#!/usr/bin/env bash
# Runs Node.js for arm64 under QEMU's user-mode emulation. The kernel, and the commands that it starts, are the host's.
#
#   arm64-node.sh [ARGUMENT...]
#
# Needs `setup.sh arm64`.
set -euo pipefail

lab=${HAWSER_LAB_CACHE:-/var/cache/hawser-lab}/arm64
ARM64_NODE=$(realpath "$0")
export ARM64_NODE NODE_PATH=$lab/node_modules
exec qemu-aarch64 -L "$lab/root" "$lab/root/usr/bin/node" --require "${ARM64_NODE%/*}/../fixtures/emulated.cjs" "$@"

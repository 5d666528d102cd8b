#!/usr/bin/env bash
# Makes an arm64 guest for vm-lab.sh to start: the stage "tools" of deploy/Containerfile, on Debian 13 with its own
# Node.js, and that release's kernel with pages of 16 KiB. It has no ZFS module.
#
#   arm64-lab.sh CACHE
#
# The build runs arm64's programs through qemu-user-static. Its handler is registered in a user namespace, for which the
# host needs Linux 6.7, so no other process sees it.
set -euo pipefail

RIGS=$(dirname "$(realpath "$0")")
REPO=$(realpath "$RIGS/../../..")
PACKAGES=udev,busybox-static,openssh-server,iproute2,procps,curl,nodejs

# emulating FUNCTION: run it with every user mapped to itself, where arm64's programs run.
emulating() {
  local holder
  # Unpacked, since installing it would register its handlers for the whole machine.
  apt-get download -qq -o APT::Sandbox::User=root qemu-user-static
  dpkg --extract qemu-user-static*.deb qemu && rm qemu-user-static*.deb
  coproc unshare --user sh -c 'echo; exec cat'
  holder=$COPROC_PID; read -r <&"${COPROC[0]}"
  echo '0 0 4294967295' | tee "/proc/$holder"/{uid,gid}_map >/dev/null
  nsenter --target "$holder" --user unshare --mount --pid --fork --mount-proc bash -euc "$(declare -p REPO PACKAGES; declare -f "$1")
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    sed 's#:/usr/#:$PWD/qemu/usr/#' qemu/usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
    $1"
  rm -r qemu
}

# Leaves the folder "root", and the kernel's package unpacked in it: installing that would make an initramfs for minutes.
build_root() {
  local container buildah=(buildah --root "$PWD/storage" --runroot "$PWD/storage/run" --storage-driver vfs)
  sed '/^#/d; s/bookworm/trixie/g' /etc/apt/sources.list.d/debian.sources >debian.sources
  mmdebstrap --quiet --variant=apt --arch=arm64 --skip=check/qemu --include="$PACKAGES" --dpkgopt=force-unsafe-io \
    --customize-hook='chroot "$1" apt-get download -qq $(chroot "$1" apt-cache depends linux-image-arm64-16k | grep -o "linux-image-[0-9].*")' \
    trixie base - <debian.sources
  dpkg --extract base/linux-image-*.deb kernel
  rm -f base/*.deb base/etc/apt/sources.list{,.d/*}
  mv debian.sources base/etc/apt/sources.list.d/
  container=$("${buildah[@]}" from --arch arm64 scratch)
  "${buildah[@]}" add --quiet "$container" base /
  "${buildah[@]}" config --arch arm64 --env PATH=/usr/sbin:/usr/bin "$container"
  "${buildah[@]}" commit --quiet --rm "$container" base
  "${buildah[@]}" build --quiet --pull-never --isolation chroot --arch arm64 --build-arg BASE=localhost/base --target tools \
    --output type=local,dest=root "$REPO/deploy"
  cp -a kernel/. root/
  rm -rf --one-file-system base kernel storage
}

configure() {
  sed -i 's/^root:[^:]*/root:/' etc/shadow # the serial port is the only way in
  echo '127.0.0.1 localhost lab' >etc/hosts
  depmod -b . "$kernel"
  install /dev/stdin sbin/lab-init <<'END'
#!/bin/bash
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t tmpfs run /run; mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/shm /run/sshd /run/lock; mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
mount --make-rshared /
hostname lab; ip link set lo up
/lib/systemd/systemd-udevd --daemon
modprobe -a virtio_console 9pnet_virtio 9p loop fuse
until port=$(ls /dev/vport*); do sleep 0.1; done
/usr/sbin/sshd -i -e -f /dev/null -o PermitRootLogin=yes -o PermitEmptyPasswords=yes -o MaxSessions=100 <>"$port" >&0
busybox poweroff -f
END
}

# Into /node_modules, where Node.js looks last. npm installs another architecture's package only by force.
add_addons() {
  local addons
  addons=$(cd "$REPO" && node -p "['@koromix/koffi-linux-arm64', '@lmdb/lmdb-linux-arm64']
    .map((name) => name + '@' + require('./package-lock.json').packages['node_modules/' + name].version).join(' ')")
  npm install --prefix . --no-save --force --ignore-scripts --prefer-offline --no-audit --loglevel=error $addons
}

print_initrd() (
  local module
  mkdir -p initrd/{dev,root} && cd initrd
  cp ../usr/bin/busybox .
  {
    echo '#!/busybox sh'
    modprobe -d .. -S "$kernel" -a --show-depends virtio_pci virtio_blk crc32c_generic ext4 |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
      while read -r module; do xz -dc "$module" >"${module##*/}.ko"; echo "/busybox insmod /${module##*/}.ko"; done
    echo '/busybox mount -t devtmpfs dev /dev && /busybox mount -t ext4 /dev/vda /root'
    echo '/busybox mount --move /dev /root/dev && exec /busybox switch_root /root /sbin/lab-init'
  } | install /dev/stdin init
  find . | busybox cpio -o -H newc
)

(($# == 1)) || { echo "usage: ${0##*/} CACHE" >&2; exit 1; }
rm -rf --one-file-system "$1" && mkdir -p "$1" && cd "$1"
emulating build_root
cd root
kernel=$(ls usr/lib/modules)
configure
add_addons
print_initrd >../initrd
mv boot/vmlinuz-* ../vmlinuz
cd .. && mke2fs -q -t ext4 -d root root.img 6G
rm -rf --one-file-system root
touch arm64

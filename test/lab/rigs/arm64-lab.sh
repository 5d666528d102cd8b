#!/usr/bin/env bash
# Makes an arm64 guest for vm-lab.sh to start: Hawser's image, on Debian 13 with its own Node.js, and that
# release's kernel with pages of 16 KiB, and OpenZFS.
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
  nsenter --target "$holder" --user unshare --mount --pid --fork --mount-proc bash -euc "$(declare -p PACKAGES; declare -f "$1")
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    sed 's#:/usr/#:$PWD/qemu/usr/#' qemu/usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
    $1"
  rm -r qemu
}

# In a Debian 13 for this machine: cross-compiles the module into /out, and adds the two commands that the image leaves to its node.
compile_zfs() {
  local kernel
  sed -i 's/^Components: main$/& contrib/' /etc/apt/sources.list.d/debian.sources
  dpkg --add-architecture arm64 && apt-get update -qq
  kernel=$(apt-cache depends linux-image-arm64-16k:arm64 | grep -Po 'linux-image-\K[0-9][^:]*')
  mkdir /build && cd /build
  apt-get download -qq -o APT::Sandbox::User=root zfs-dkms zfsutils-linux:arm64 \
    "linux-headers-$kernel:arm64" "linux-headers-${kernel%-arm64-16k}-common" "linux-kbuild-${kernel%-arm64-16k}"
  for package in linux-*.deb zfs-dkms*.deb; do dpkg --fsys-tarfile "$package" | tar -xC / --keep-directory-symlink; done
  mkdir /out && dpkg --fsys-tarfile zfsutils-linux*.deb | tar -xC /out ./usr/sbin/{zfs,zpool}
  cd /usr/src/zfs-*
  export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
  ./configure --quiet --host=aarch64-linux-gnu --with-config=kernel \
    --with-linux="/usr/src/linux-headers-${kernel%-arm64-16k}-common" --with-linux-obj="/usr/src/linux-headers-$kernel"
  make --silent -C module -j"$(nproc)" KCFLAGS=-g0 CONFIG_DEBUG_INFO_BTF_MODULES=
  install -Dm644 -t "/out/usr/lib/modules/$kernel/extra" module/*.ko
}

# Leaves the folder "zfs".
build_zfs() {
  "$RIGS/debian.sh" trixie compiler gcc libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross make kmod file pahole perl
  cp /etc/hosts compiler/etc/
  unshare --mount --pid --fork --mount-proc=/proc --root compiler bash -euo pipefail -c "$(declare -f compile_zfs); compile_zfs"
  mv compiler/out zfs
  rm -rf --one-file-system compiler
}

# Leaves the folder "source": the repository as it is bundled, with the libraries that npm installs on arm64.
copy_source() {
  mkdir source
  tar -C "$REPO" -c --exclude=node_modules package{,-lock}.json packages scripts deploy | tar -xC source
  npm ci --prefix source --cpu=arm64 --ignore-scripts --prefer-offline --no-audit --loglevel=error
}

# Leaves the folder "root", and the kernel's package unpacked in it: installing that would make an initramfs for minutes.
build_root() {
  local container
  export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$PWD/storage.conf
  printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$PWD"/storage{,/run} >storage.conf
  sed '/^#/d; s/bookworm/trixie/g' /etc/apt/sources.list.d/debian.sources >debian.sources
  mmdebstrap --quiet --variant=apt --arch=arm64 --skip=check/qemu --include="$PACKAGES" --dpkgopt=force-unsafe-io \
    --customize-hook='chroot "$1" apt-get download -qq $(chroot "$1" apt-cache depends linux-image-arm64-16k | grep -o "linux-image-[0-9].*")' \
    trixie base - <debian.sources
  dpkg --extract base/linux-image-*.deb kernel
  rm -f base/*.deb base/etc/apt/sources.list{,.d/*}
  mv debian.sources base/etc/apt/sources.list.d/
  container=$(buildah from --arch arm64 scratch)
  buildah add --quiet "$container" base /
  buildah config --arch arm64 --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$container"
  buildah commit --quiet --rm "$container" base
  node source/scripts/image.js --builder=buildah --base=localhost/base --tag=localhost/hawser
  mv "$(buildah mount "$(buildah from --pull-never --arch arm64 localhost/hawser)")" root
  cp -a kernel/. zfs/. root/
  rm -rf --one-file-system base kernel zfs source storage{,.conf}
}

configure() {
  sed -i 's/^root:[^:]*/root:/' etc/shadow # the serial port is the only way in
  echo '127.0.0.1 localhost lab' >etc/hosts
  ln -s usr/local/lib/node_modules . # so that the repository's programs find the addons, where Node.js looks last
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
modprobe -a virtio_console 9pnet_virtio 9p loop fuse zfs
until port=$(ls /dev/vport*); do sleep 0.1; done
/usr/sbin/sshd -i -e -f /dev/null -o PermitRootLogin=yes -o PermitEmptyPasswords=yes -o MaxSessions=100 <>"$port" >&0
busybox poweroff -f
END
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
build_zfs
copy_source
emulating build_root
cd root
kernel=$(ls usr/lib/modules)
configure
print_initrd >../initrd
mv boot/vmlinuz-* ../vmlinuz
cd .. && mke2fs -q -t ext4 -d root root.img 6G
rm -rf --one-file-system root
touch arm64

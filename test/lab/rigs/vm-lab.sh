#!/bin/bash
# A throwaway Debian guest with real OpenZFS and the kernel's modules for Ceph, nbd,
# iSCSI, NVMe and NFS, for hosts whose own kernel has none. Emulated: needs no KVM.
#
#   vm-lab.sh build CACHE                     make the guest (root; slow once)
#   vm-lab.sh run   CACHE SHARED_DIR -- CMD...  boot, run CMD, discard the guest
#   vm-lab.sh start CACHE SHARED_DIR STATE    boot and leave running
#   vm-lab.sh exec  STATE -- CMD...           run CMD in a started guest
#   vm-lab.sh stop  STATE                     discard a started guest
#
# CMD runs as root in SHARED_DIR, which the guest mounts read-write at the same
# path, with the host's `node` on PATH. Its stdin, stdout, stderr and exit status
# are passed through; 255 means the guest was lost. /dev/vdb is a blank 8 GiB
# disk. The guest has no network: ssh reaches it over a virtio serial port.
#
# Host: Debian 12 amd64, mmdebstrap, e2fsprogs, qemu-system-x86, openssh-client.
# Environment: VM_MEMORY (2G), VM_BOOT_TIMEOUT (300 seconds),
# VM_NIC (qemu's -nic value; none; CMD must modprobe virtio_net and set up the link),
# and for build ZFS_SUITE (bookworm-backports).
set -euo pipefail

SUITE=bookworm
ZFS_SUITE=${ZFS_SUITE:-$SUITE-backports}
GUEST_PACKAGES=mount,udev,kmod,busybox-static,openssh-server,iproute2,procps,libstdc++6,libatomic1
GUEST_PACKAGES+=,e2fsprogs,xfsprogs,btrfs-progs,ceph-common,rbd-nbd,lvm2,thin-provisioning-tools,curl
GUEST_PACKAGES+=,open-iscsi,nvme-cli,nfs-kernel-server,cryptsetup-bin,fio

die() { echo "vm-lab: $*" >&2; exit 255; }
usage() { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }

# The host's Debian mirrors, plus contrib and backports, where OpenZFS lives.
apt_sources() {
  local uri release
  apt-get indextargets --format '$(REPO_URI) $(RELEASE)' 'Origin: Debian' | sort -u |
    while read -r uri release; do
      case $release in
        "$SUITE") printf 'deb %s %s main contrib\n' "$uri" "$SUITE" "$uri" "$SUITE-backports" ;;
        "$SUITE-security") echo "deb $uri $release main contrib" ;;
      esac
    done
}

# bootstrap TARGET FUNCTION OPTION...: make a Debian root, then run FUNCTION in it.
bootstrap() {
  apt_sources | SCRIPT="set -euo pipefail; ZFS_SUITE=$ZFS_SUITE; $(declare -f "$2"); $2" \
    mmdebstrap --variant=apt --customize-hook='chroot "$1" bash -c "$SCRIPT"' "${@:3}" "$SUITE" "$1" -
}

# In a build root: pack Debian's kernel, with OpenZFS compiled for it, as /kernel.tar.
# The generic kernel, because the cloud one lacks 9p.
compile_kernel() {
  local kver
  kver=$(basename /usr/src/linux-headers-*-amd64); kver=${kver#linux-headers-}
  mkdir /build && cd /build
  apt-get download "linux-image-$kver" "zfs-dkms/$ZFS_SUITE"
  dpkg -x linux-image-*.deb image
  dpkg -x zfs-dkms_*.deb zfs
  (
    cd zfs/usr/src/zfs-*
    ./configure --with-config=kernel --with-linux="/usr/src/linux-headers-${kver%-amd64}-common" \
      --with-linux-obj="/usr/src/linux-headers-$kver"
    make -C module -j"$(nproc)" KCFLAGS=-g0
    find module -name '*.ko' -exec install -Dm644 -t "/build/image/lib/modules/$kver/extra" {} +
  )
  strip --strip-debug image/lib/modules/"$kver"/extra/*.ko
  # Keep storage, file system, crypto and virtio drivers; drop physical hardware.
  find image/lib/modules/"$kver"/kernel/{drivers,sound} -name '*.ko' -regextype egrep \
    ! -regex '.*/drivers/(block|md|virtio|nvme)/.*' ! -regex '.*/(virtio_(console|net|scsi)|net_failover|veth)\.ko' \
    ! -regex '.*/(scsi_(mod|common|transport_iscsi)|sd_mod|(lib)?iscsi(_tcp)?)\.ko' -delete
  tar -C image -cf /kernel.tar boot lib/modules
}

# In the guest's root: add the ZFS tools, an init and an initramfs.
prepare_guest() {
  local kver
  kver=$(ls /lib/modules)
  depmod "$kver"
  apt-get install -y -t "$ZFS_SUITE" zfsutils-linux
  ln -s /opt/node/node /usr/local/bin/node
  passwd -d root # the serial port is the only way in

  cat >/sbin/lab-init <<'END'
#!/bin/bash
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /run/sshd /run/lock /opt/node
mount -t devpts pts /dev/pts; mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
mount --make-rshared / # as on a Kubernetes node
hostname lab; ip link set lo up
/lib/systemd/systemd-udevd --daemon # makes /dev/zvol/* and /dev/rbd/*
modprobe -a virtio_console 9pnet_virtio 9p loop zfs
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose node /opt/node
until port=$(ls /dev/vport*); do sleep 0.1; done
/usr/sbin/sshd -i -e -f /dev/null -o PermitRootLogin=yes -o PermitEmptyPasswords=yes \
  -o MaxSessions=100 <>"$port" >&0
busybox poweroff -f
END

  mkdir -p /initrd/{dev,root} && cd /initrd
  cp /bin/busybox .
  {
    echo '#!/busybox sh'
    modprobe -S "$kver" -a --show-depends virtio_pci virtio_blk crc32c_generic ext4 |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
      while read -r ko; do cp "$ko" .; echo "/busybox insmod /${ko##*/}"; done
    echo '/busybox mount -t devtmpfs dev /dev && /busybox mount -t ext4 /dev/vda /root'
    echo '/busybox mount --move /dev /root/dev && exec /busybox switch_root /root /sbin/lab-init'
  } >init
  chmod +x init /sbin/lab-init
  find . | busybox cpio -o -H newc >/boot/initrd
}

# CACHE/kernel.tar is the slow part, and is kept until its recipe changes.
# Booting needs only vmlinuz, initrd and root.img.
build() {
  mkdir -p "$1" && cd "$1"
  local recipe; recipe=$ZFS_SUITE$(declare -f compile_kernel)
  if [[ ! -f kernel.tar || $(cat kernel.recipe 2>/dev/null) != "$recipe" ]]; then
    bootstrap /dev/null compile_kernel --format=null \
      --include=build-essential,linux-headers-amd64,kmod,file,libelf-dev \
      --customize-hook='download /kernel.tar kernel.tar.part'
    mv kernel.tar.part kernel.tar
    echo "$recipe" >kernel.recipe
  fi
  rm -rf --one-file-system root root.img.part
  bootstrap root prepare_guest --include="$GUEST_PACKAGES" \
    --essential-hook='tar -C "$1" --keep-directory-symlink -xf kernel.tar'
  echo '127.0.0.1 localhost lab' >root/etc/hosts
  : >root/etc/resolv.conf
  mv root/boot/vmlinuz-* vmlinuz
  mv root/boot/initrd initrd
  mke2fs -q -t ext4 -d root root.img.part 4G
  mv root.img.part root.img
  rm -rf --one-file-system root
}

# ssh through STATE's shared connection, ignoring the user's keys and settings.
guest_ssh() {
  ssh -F /dev/null -S "$state/ssh" -o LogLevel=ERROR -o PubkeyAuthentication=no -o BatchMode=yes \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$@"
}

# qemu is the ssh master's ProxyCommand, so it lives exactly as long as the master.
start() {
  local cache shared node qemu machine=(qemu-system-x86_64 -cpu Nehalem) console=ttyS0
  cache=$(realpath "$1") shared=$(realpath -e "$2")
  [[ -f $cache/root.img ]] || die "no guest in $cache: run build first"
  # One from arm64-lab.sh gets the processor of Graviton2 and Ampere Altra.
  [[ ! -e $cache/arm64 ]] || machine=(qemu-system-aarch64 -machine virt -cpu neoverse-n1) console=ttyAMA0
  [[ ! -e $state/ssh ]] || die "$state is in use: run stop first"
  node=$(node -p 'path.dirname(process.execPath)')
  mkdir -p "$state"
  truncate -s 8G "$state/blank.img"
  # Wide vector instructions are slow to emulate, and with random addresses each
  # program's libraries are translated anew whenever it starts.
  # It has one processor. Linux patches its own code through a passing breakpoint, which
  # QEMU may translate for a second processor just then, and keep: both then trap on it for ever.
  qemu=(
    "${machine[@]}" -accel tcg -m "${VM_MEMORY:-2G}"
    -nodefaults -display none -no-reboot -nic "${VM_NIC:-none}" -pidfile "$state/qemu.pid"
    -kernel "$cache/vmlinuz" -initrd "$cache/initrd" -serial "file:$state/console.log"
    -append "console=$console quiet panic=-1 mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests"
    -drive "file=$cache/root.img,format=raw,if=virtio,snapshot=on"
    -drive "file=$state/blank.img,format=raw,if=none,id=blank,snapshot=on"
    -device virtio-blk-pci,drive=blank,serial=blank,addr=0x10 # a late slot, so that it comes after the root disk
    -virtfs "local,path=$shared,mount_tag=shared,security_model=none,multidevs=remap"
    -virtfs "local,path=$node,mount_tag=node,security_model=none,readonly=on"
    -device virtio-serial -chardev stdio,id=ssh,signal=off -device virtserialport,chardev=ssh
  )
  echo "exec ${qemu[*]@Q}" >"$state/qemu.sh"
  printf %s "$shared" >"$state/shared"
  # Now and then the guest does not see what was sent to its serial port until more arrives, so keep some arriving.
  guest_ssh -MNf -o ServerAliveInterval=1 -o ServerAliveCountMax=600 \
    -o ConnectTimeout="${VM_BOOT_TIMEOUT:-300}" -o ProxyCommand="bash ${state@Q}/qemu.sh" \
    root@lab </dev/null &>"$state/ssh.log" ||
    die "boot failed: $(tail -n 20 "$state"/*.log)"
  guest_ssh -n root@lab "mkdir -p ${shared@Q} &&
    mount -t 9p -o trans=virtio,msize=512000,cache=mmap shared ${shared@Q}"
}

guest_exec() {
  [[ -S $state/ssh ]] || die "no guest is running in $state"
  local shared; shared=$(<"$state/shared")
  guest_ssh -o ProxyCommand=false root@lab "cd ${shared@Q} && ${*@Q}; exit \$?"
}

stop() {
  local pid
  pid=$(cat "$state/qemu.pid" 2>/dev/null) || true
  if grep -qsF "$state/qemu.pid" "/proc/$pid/cmdline"; then # still our qemu
    kill "$pid"
    timeout 30 tail --pid="$pid" -s 0.1 -f /dev/null
  fi
  rm -f "$state/ssh"
}

case ${1:-}:$# in
  build:2) build "$2" ;;
  start:4) state=$(realpath -m "$4"); start "$2" "$3" ;;
  stop:2) state=$(realpath -m "$2"); stop ;;
  exec:*)
    [[ $# -ge 4 && $3 == -- ]] || usage
    state=$(realpath -m "$2"); guest_exec "${@:4}" ;;
  run:*)
    [[ $# -ge 5 && $4 == -- ]] || usage
    state=$(mktemp -d); trap 'stop; rm -rf "$state"' EXIT
    start "$2" "$3"; guest_exec "${@:5}" ;;
  *) usage ;;
esac

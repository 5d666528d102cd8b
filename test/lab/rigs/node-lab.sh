#!/usr/bin/env bash
# A Kubernetes node as people have them, for the cluster of kube-lab.sh: the guest of vm-lab.sh with systemd,
# cgroup v2, udev, containerd and kubelet. It is emulated, so the control plane and Ceph stay on the host.
#
#   node-lab.sh build GUEST CACHE           make its disk in CACHE, from the guest that vm-lab.sh built in GUEST
#   node-lab.sh add-selinux NODE CACHE      make a disk in CACHE like the one in NODE, on which SELinux confines pods
#   node-lab.sh start CACHE DIR IMAGE.tar   boot it as "node3" of the cluster in DIR, with that image loaded
#   node-lab.sh exec DIR CMD...             run CMD on it, as root
#   node-lab.sh forward DIR NEAR FAR        lead the socket NEAR on cp to its socket FAR
#   node-lab.sh reset DIR                   press its reset button
#
# With NODE=node4, each is about a second such node.
# It has two blank disks, /dev/disk/by-id/virtio-blank1 and virtio-blank2, and ends with the cluster. Its console
# goes to DIR/node3/log. "kube-lab.sh exec DIR cp ip link set node3 down" cuts its cable.
set -euo pipefail

RIGS=$(dirname "$(realpath "$0")")
NODE=${NODE:-node3}
NUMBER=${NODE#node}
ADDRESS=10.77.0.1$NUMBER

on_cp() { "$RIGS/kube-lab.sh" exec "$DIR" cp "$@"; }

node_ssh() {
  on_cp ssh -F /dev/null -o LogLevel=ERROR -o PubkeyAuthentication=no -o BatchMode=yes -o ConnectTimeout=20 \
    -o KexAlgorithms=curve25519-sha256 -o ServerAliveInterval=10 -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null "root@$ADDRESS" "$@"
}

# with_disk FILE FUNCTION ARG...: run FUNCTION in the root of that disk, with mounts that nobody else sees.
with_disk() { unshare --mount bash "$0" _mounted "$@"; }

mounted() {
  local root=$1.root
  mount --mkdir -o loop "$1" "$root"
  (cd "$root" && "${@:2}")
  umount -R "$root" && rmdir "$root"
}

# write FILE: from standard input, with its folder.
write() { install -Dm644 /dev/stdin "$1"; }

install_packages() {
  mount -t proc proc proc; mount --bind /dev dev; mount --bind /etc/resolv.conf etc/resolv.conf
  mount --bind /etc/hosts etc/hosts
  printf '#!/bin/sh\nexit 101\n' | install -m755 /dev/stdin usr/sbin/policy-rc.d
  chroot . apt-get update -qq
  DEBIAN_FRONTEND=noninteractive chroot . apt-get install -qq -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    "$@" >/dev/null
  umount etc/{resolv.conf,hosts}
}

install_node() {
  install_packages systemd systemd-sysv dbus containerd runc containernetworking-plugins iptables
  ln -sf /lib/systemd/systemd sbin/lab-init
  printf 'PermitRootLogin yes\nPermitEmptyPasswords yes\nUsePAM no\n' | write etc/ssh/sshd_config.d/lab.conf
  printf 'overlay\nzfs\n' | write etc/modules-load.d/lab.conf
  # CNI does not flush its records, and one that a reset has left empty keeps its pod from ever starting again.
  echo 'tmpfs /var/lib/cni tmpfs defaults 0 0' >>etc/fstab

  write etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}
END
  write etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
tlsCertFile: /etc/kubernetes/node.crt
tlsPrivateKeyFile: /etc/kubernetes/node.key
cgroupDriver: systemd
registerWithTaints: [{key: lab/emulated, effect: NoSchedule}]
resolvConf: ""
imageGCHighThresholdPercent: 100 # a collected image could never be pulled again
END
  write etc/systemd/system/kubelet.service <<END
[Unit]
Wants=network-online.target
After=network-online.target containerd.service
[Service]
EnvironmentFile=/etc/default/kubelet
ExecStart=/usr/local/bin/kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/node.conf \
  --node-ip \${ADDRESS} --housekeeping-interval 1m
Restart=always
[Install]
WantedBy=multi-user.target
END
  # Three drivers are too much for one processor, and vm-lab.sh says why a second can lock up. So it comes once a pod
  # runs, by when Linux has patched its busy code for cgroups and the firewall, and kubelet has limited pods to the first.
  write etc/systemd/system/second-cpu.service <<END
[Service]
ExecStart=sh -ec 'until ls /sys/fs/cgroup/kubepods.slice/*/*/cri-* >/dev/null 2>&1; do sleep 1; done; \
  chcpu --enable 1; systemctl set-property --runtime kubepods.slice AllowedCPUs=0-1'
[Install]
WantedBy=multi-user.target
END
  chroot . systemctl --quiet enable kubelet containerd second-cpu systemd-networkd ssh
  # Each would take the emulated processor from the tests.
  chroot . systemctl --quiet mask {apt-daily,apt-daily-upgrade,e2scrub_all,fstrim,dpkg-db-backup}.timer \
    {e2scrub_reap,lvm2-monitor,rbdmap,serial-getty@ttyS0,getty@tty1,getty-static}.service \
    {nfs-server,nfs-blkmap,rpcbind,nvmf-autoconnect}.service
}

build() {
  mkdir -p "$2"
  cp "$1"/{vmlinuz,initrd} "$2"
  cp --sparse=always "$1/root.img" "$2/root.img.part"
  resize2fs -f "$2/root.img.part" 12G &>/dev/null
  with_disk "$2/root.img.part" install_node
  mv "$2/root.img.part" "$2/root.img"
}

relabel() {
  mountpoint -q proc || mount -t proc proc proc
  chroot . setfiles -F -e /proc -e /dev /etc/selinux/default/contexts/files/file_contexts "$@"
}

# make_policy DIR: Debian 13's, since Debian 12's knows no containers, and in the version that the guest's kernel reads.
# It is enforced for pods alone. Those of Fedora and its kin leave the runtime and privileged pods unconfined too.
make_policy() {
  "$RIGS/debian.sh" trixie "$1" selinux-policy-default setools
  chroot "$1" sh -c 'seinfo --flat --attribute=domain --expand /etc/selinux/default/policy/policy.*' |
    awk 'NF == 1 && $1 != "container_t" { print "(typepermissive " $1 ")" }' >"$1/lab.cil"
  # Debian 12's containerd labels no symbolic link, and no pod could read its account's token.
  echo '(allow container_t tmpfs_t (lnk_file (getattr read)))' >>"$1/lab.cil"
  rm "$1"/etc/selinux/default/policy/policy.*
  echo policy-version=33 >>"$1/etc/selinux/semanage.conf"
  chroot "$1" semodule --noreload --install /lab.cil
  rm "$1"/etc/selinux/default/contexts/files/*.bin # compiled for another PCRE
}

install_selinux() {
  install_packages policycoreutils
  cp -a "$1/etc/selinux/default" etc/selinux/
  printf 'SELINUX=enforcing\nSELINUXTYPE=default\n' >etc/selinux/config
  sed -i '/^disable_apparmor/a enable_selinux = true' etc/containerd/config.toml
  relabel /
}

add_selinux() {
  rm -rf --one-file-system "$2" && mkdir -p "$2"
  make_policy "$2/policy"
  cp "$1"/{vmlinuz,initrd} "$2"
  cp --sparse=always "$1/root.img" "$2/root.img.part"
  with_disk "$2/root.img.part" install_selinux "$2/policy"
  rm -rf --one-file-system "$2/policy"
  echo security=selinux >"$2/cmdline"
  mv "$2/root.img.part" "$2/root.img"
}

name_node() {
  echo "$NODE" >etc/hostname
  echo "127.0.0.1 localhost $NODE" >etc/hosts
  echo "InitiatorName=iqn.2026-01.dev.hawser:$NODE" >etc/iscsi/initiatorname.iscsi
  echo "ADDRESS=$ADDRESS" >etc/default/kubelet
  write etc/systemd/network/lab.network <<END
[Match]
Driver=virtio_net
[Network]
Address=$ADDRESS/24
LinkLocalAddressing=no
[Route]
Destination=10.96.0.1/32
Gateway=10.77.0.1
[Route]
Destination=10.78.0.0/16
Gateway=10.77.0.1
END
  write etc/cni/net.d/lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.78.$NUMBER.0/24"}}]}
END
}

# The host's containerd unpacks the images, which would take minutes in the guest.
join_cluster() {
  local socket=$HERE/containerd.sock archive kind
  install "$(command -v kubelet)" usr/local/bin/
  name_node
  cp "$DIR/pki/ca.crt" etc/kubernetes/
  for kind in crt key; do cp "$DIR/pki/$NODE.$kind" "etc/kubernetes/node.$kind"; done
  sed "s#$DIR/pki#/etc/kubernetes#g; s#/$NODE\\.#/node.#g" "$DIR/pki/$NODE.conf" >etc/kubernetes/node.conf
  printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >"$HERE/containerd.toml"
  containerd --config "$HERE/containerd.toml" --root "$PWD/var/lib/containerd" --state "$HERE/containerd" \
    --address "$socket" &>"$HERE/log/import.log" &
  for archive in "$DIR/image/busybox.tar" "$1"; do ctr -a "$socket" -n k8s.io images import "$archive" >/dev/null; done
  kill $! && wait $!
  [[ ! -d etc/selinux/default ]] || relabel /etc /usr/local/bin /var/lib/containerd
}

start() {
  local name more='' disks=()
  [[ ! -e $1/cmdline ]] || more=$(<"$1/cmdline")
  mkdir -p "$HERE/log"
  cp --sparse=always "$1/root.img" "$HERE/root.img"
  DIR=$DIR HERE=$HERE with_disk "$HERE/root.img" join_cluster "$2"
  truncate -s 4G "$HERE"/blank{1,2}.img
  for name in root blank1 blank2; do
    # The host outlives each reset, so its cache is as good as a disk.
    disks+=(-drive "id=$name,file=$HERE/$name.img,format=raw,if=none,cache=unsafe" -device "virtio-blk,drive=$name,serial=$name")
  done
  on_cp sh -ec "ip tuntap add $NODE mode tap; ip link set $NODE master eth0 up"
  # vm-lab.sh gives the reasons for this processor and these arguments.
  on_cp qemu-system-x86_64 -accel tcg,tb-size=2048 -cpu Nehalem -smp 2 -m 6G -nodefaults -display none -daemonize \
    -kernel "$1/vmlinuz" -initrd "$1/initrd" -serial "file:$HERE/log/console.log" -monitor "pipe:$(fifo monitor)" \
    -append "console=ttyS0 panic=-1 mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests maxcpus=1 loglevel=5 $more" \
    -nic "tap,ifname=$NODE,script=no,downscript=no,model=virtio-net-pci,mac=52:54:00:00:00:0$NUMBER" "${disks[@]}"
}

fifo() { mkfifo "$HERE/$1.in"; : >"$HERE/$1.out"; echo "$HERE/$1"; }

case ${1:-}:$# in
  build:3) build "$2" "$3" ;;
  add-selinux:3) add_selinux "$2" "$3" ;;
  start:4) DIR=$3 HERE=$3/$NODE; start "$2" "$4" ;;
  reset:2) echo system_reset >"$2/$NODE/monitor.in" ;;
  forward:4) DIR=$2; node_ssh -fN -o ExitOnForwardFailure=yes -o StreamLocalBindUnlink=yes -L "$3:$4" &>/dev/null ;;
  exec:*) DIR=$2; shift 2; node_ssh "${*@Q}" ;;
  _mounted:*) mounted "${@:2}" ;;
  *) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
esac

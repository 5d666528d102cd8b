import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import { BOTH, addUser } from './ceph-users.js';
import { install, scratch, startCeph, startGuest } from './labs.js';

/** Ceph, and a guest that is set up to reach it as the user `both`. `env` is for ceph-lab.sh. */
export async function startCephWithGuest(env = {}, disk: 'guest' | 'arm64' = 'guest') {
  await install('ceph', disk);
  // Holds the network namespace in which the two meet, until its input ends.
  const network = execa('unshare', ['--net', 'sh', '-c', 'echo; exec cat']);
  await once(network.stdout, 'data');
  const prefix = ['nsenter', `--target=${network.pid}`, '--net'];
  const leave = () => (network.stdin.end(), network);
  try {
    const link = 'link set lo up\ntuntap add tap0 mode tap\naddress add 10.78.0.1/24 dev tap0\nlink set tap0 up\n';
    await execa(prefix[0], [...prefix.slice(1), 'ip', '-batch', '-'], { input: link });
    const [ceph, guest] = await Promise.all([
      startCeph({ prefix, address: '10.78.0.1', env }),
      startGuest({ prefix, disk, env: { VM_NIC: 'tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci' } }),
    ]);
    const { secrets, config } = await addUser(ceph, 'both', BOTH, scratch());
    const setUp = `modprobe virtio_net && udevadm settle && link=$(ls /sys/class/net | grep ^e) &&
      ip address add 10.78.0.2/24 dev $link && ip link set $link up && mkdir -p /etc/ceph && cat >/etc/ceph/ceph.conf`;
    await guest.run(['sh', '-c', setUp], { input: readFileSync(config.configFile) });
    await guest.run(['sh', '-c', 'cat >/etc/ceph/keyring'], { input: `[client.both]\nkey = ${secrets.userKey}\n` });
    return { ceph, guest, prefix, stop: () => guest.stop().then(ceph.stop).finally(leave) };
  } catch (error) {
    await leave();
    throw error;
  }
}

// Two ZFS nodes. One kernel cannot have two pools of one name, so each is a guest, on a bridge in a network namespace of their own.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import zfs from '@hawser/backend-zfs';
import { startEngine } from '@hawser/sdk/engine';
import { execa } from 'execa';
import { type EtcdLab, startEtcd } from './etcd.js';
import { eventually, scratch } from './labs.js';
import { etcdPath, log } from './shared-stores.js';
import { MIB, type ZfsGuest, startZfsGuest } from './zfs-guest.js';

export type ZfsNodes = Awaited<ReturnType<typeof startZfsNodes>>;
export type ZfsNode = Awaited<ReturnType<typeof startNode>>;

const LINKS = ['link add bridge0 type bridge', 'link set bridge0 up'].concat(
  ['a', 'b'].flatMap((name) => [`tuntap add tap-${name} mode tap`, `link set tap-${name} master bridge0 up`]),
);

/** Appends numbers from $2 on, and prints each once it is on disk. It stops when its input ends. */
const WRITE = 'n=$2; while echo $n >>$1/log; sync $1/log; echo $((n++)); read -t 0.5 || (($? > 128)); do :; done';

/** The nodes `a` and `b`, each with a pool `tank`, and their controller in this process. Its orchestrator moves the writers. */
export async function startZfsNodes() {
  // Holds the namespace until its input ends.
  const network = execa('unshare', ['--net', 'sh', '-c', 'echo; exec cat']);
  await once(network.stdout, 'data');
  const prefix = ['nsenter', `--target=${network.pid}`, '--net'];
  await execa(prefix[0], [...prefix.slice(1), 'ip', '-batch', '-'], { input: `${LINKS.join('\n')}\n` });

  const etcd = await startEtcd();
  // From that namespace, ssh reaches a socket but no port.
  const etcdSocket = join(scratch(), 'etcd.sock');
  const toEtcd = createServer((near) => {
    const far = connect({ host: '127.0.0.1', port: etcd.members[0].port, noDelay: true });
    near.on('error', () => far.destroy()).pipe(far);
    far.on('error', () => near.destroy()).pipe(near);
  }).listen(etcdSocket);
  const [a, b] = await Promise.all(['a', 'b'].map((name, at) => startNode(name, at + 1, prefix, etcd, etcdSocket)));

  const writers = new Map<string, Writer>();
  const path = await etcdPath(etcd);
  const engine = await startEngine({
    ...{ backend: zfs, node: 'hq', role: 'controller', dataDir: scratch(), log, transferAddress: '127.0.0.1' },
    store: await path.open('zfs'),
    moveOrchestrator: {
      check: async () => {},
      stopUsers: async (handle) => void (writers.get(handle)?.mayStop && (await writers.get(handle)?.stop())),
      follow: async ({ handle, node }) => writers.get(handle)?.start(node === 'a' ? a : b),
    },
  });
  const controller = engine.controller!;
  const reportsPools = async () => {
    const nodes = await engine.nodes.list();
    if (nodes.filter(({ pools }) => pools.length > 0).length < 2) throw new Error(`Not up: ${JSON.stringify(nodes)}`);
  };
  await eventually(reportsPools);

  /** Waits for one of these phases. Unless `isPatient`, a problem on the way is a failure. */
  async function reaches(handle: string, phases: string[], isPatient = false) {
    for (const end = Date.now() + 600_000; ; await new Promise((resolve) => setTimeout(resolve, 50))) {
      const move = (await controller.getMove({ handle }))!;
      if (phases.includes(move.phase)) return move;
      const isOver = ['done', 'failed', 'cancelled'].includes(move.phase) || Date.now() > end;
      if (isOver || (move.problem && !isPatient))
        throw new Error(`The move is ${move.phase}: ${move.problem}\n${await a.log()}\n${await b.log()}`);
    }
  }

  return {
    a,
    b,
    controller,
    reaches,
    async create(name: string, parameters: Record<string, string>, more = {}) {
      const where = { requisite: [{ 'hawser.dev/node': 'a' }], usages: [{ mode: 'ReadWriteOnce' as const }] };
      return (await controller.createVolume({ name, parameters, size: { required: 64 * MIB }, ...where, ...more }))
        .handle;
    },
    async move(handle: string, to: ZfsNode) {
      await controller.moveVolume({ handle, node: to.name });
      await reaches(handle, ['done']);
    },
    /** Starts a writer on `a`, which follows its volume until `end`. */
    async write(handle: string) {
      const writer = new Writer(handle, () => writers.delete(handle));
      writers.set(handle, writer);
      await writer.start(a);
      return writer;
    },
    async stop() {
      await engine.stop(0);
      await engine.store.close();
      await Promise.all([a.stop(), b.stop()]);
      path.link.close();
      toEtcd.close();
      await etcd.stop();
      network.stdin.end();
      await network;
    },
  };
}

async function startNode(name: string, host: number, prefix: string[], etcd: EtcdLab, etcdSocket: string) {
  const nic = `tap,ifname=tap-${name},script=no,downscript=no,model=virtio-net-pci,mac=52:54:00:00:00:0${host}`;
  const guest = await startZfsGuest({ prefix, env: { VM_NIC: nic } });
  const address = `10.79.0.${host}`;
  const files = { ca: etcd.tls.caFile, cert: etcd.tls.certFile, key: etcd.tls.keyFile };
  const link = await guest.sh(`modprobe virtio_net; udevadm settle; link=$(ls /sys/class/net | grep ^e); echo $link
    ip address add ${address}/24 dev $link; ip link set $link up
    ${Object.entries(files)
      .map(([kind, file]) => `echo '${readFileSync(file, 'utf8')}' >/run/etcd.${kind}`)
      .join('\n')}`);
  await guest.reach(2379, etcdSocket);
  const flags = [
    ...['--role', 'node', '--store', 'etcd://127.0.0.1:2379', '--transfer-address', address],
    ...Object.keys(files).flatMap((kind) => [`--etcd-${kind}-file`, `/run/etcd.${kind}`]),
  ];
  const join = () => guest.serve(name, 'env', ...flags);
  await join();
  return { ...guest, name, address, link, join, log: () => guest.sh('tail -n 15 /run/hawser.log') };
}

/** Stands in for a pod. */
class Writer {
  /** While false, it is as a pod that a disruption budget keeps. */
  mayStop = true;
  acknowledged = 0;
  /** By `performance.now()`: when it was last told to stop, and when its first write after a start was acknowledged. */
  stoppedAt = 0;
  resumedAt = 0;
  private readonly path = `/mnt/${Math.random().toString(36).slice(2)}`;
  private running?: { node: ZfsGuest; child: ReturnType<ZfsGuest['run']> };

  constructor(
    private readonly handle: string,
    private readonly onEnd: () => void,
  ) {}

  async start(node: ZfsGuest) {
    if (this.running) return;
    await node.admin.mount({ handle: this.handle, path: this.path });
    const child = node.run(['bash', '-ec', WRITE, '-', this.path, String(this.acknowledged + 1)]);
    this.running = { node, child };
    const lines = createInterface(child.stdout!).on('line', (line) => (this.acknowledged = Number(line)));
    await Promise.race([once(lines, 'line'), child]);
    this.resumedAt = performance.now();
  }

  async stop() {
    if (!this.running) return;
    const { node, child } = this.running;
    this.running = undefined;
    this.stoppedAt = performance.now();
    child.stdin!.end();
    await child;
    await node.admin.unmount({ path: this.path });
  }

  /** Stops for good. Throws unless the volume on that node has each acknowledged write. */
  async end(node: ZfsGuest) {
    this.onEnd();
    if (this.running?.node !== node) throw new Error('The writer is not running on that node.');
    this.running.child.stdin!.end();
    await this.running.child;
    await node.sh(`seq ${this.acknowledged} | diff - ${this.path}/log`);
    await node.admin.unmount({ path: this.path });
  }
}

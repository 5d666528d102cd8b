// How long a snapshot of an otherwise idle RBD volume holds up a writer, with a controller and a node as two processes on
// etcd. The baseline is `fsfreeze` around `rbd snap create`, on the same volume, in alternate rounds.
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mode } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { startEtcd } from '../lab/etcd.js';
import { scratch, startCeph } from '../lab/labs.js';
import { serve } from '../lab/serve.js';
import { median, rounded, timed } from './csi-load.js';

const ROUNDS = 9;

/** Longer than the monitor's default commit interval, so that no round waits for the one before. */
const REST_MS = 1200;

/** Writes 4 KiB about once a millisecond. Answers each line of input with its longest gap since the last. */
const WRITER = `
  const fs = require('node:fs');
  const file = fs.openSync(process.argv[1], 'w');
  let [last, longest] = [performance.now(), 0];
  const write = () => {
    fs.writeSync(file, Buffer.alloc(4096, 'x'), 0, 4096, 0);
    const now = performance.now();
    [last, longest] = [now, Math.max(longest, now - last)];
  };
  setInterval(write, 1);
  process.stdin.on('data', () => (write(), console.log(longest), (longest = 0))).on('end', () => process.exit());`;

const BARE = 'fsfreeze -f "$0"; rbd snap create --no-progress "$1"; status=$?; fsfreeze -u "$0"; exit $status';

function startWriter(file: string) {
  const child = execa('node', ['-e', WRITER, file], { buffer: false, stderr: 'inherit' });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const longestGap = async () => (child.stdin.write('\n'), Number((await lines.next()).value));
  return {
    async pauseDuring(work: () => Promise<unknown>) {
      await sleep(REST_MS);
      await longestGap();
      await work();
      return longestGap();
    },
    stop: () => (child.stdin.end(), child),
  };
}

export default async function () {
  const [ceph, etcd] = await Promise.all([startCeph({ env: { CEPH_LAB_FS: '0' } }), startEtcd()]);
  const { caFile, certFile, keyFile } = etcd.tls;
  const flags = [
    ...['--backend=ceph', `--set=configFile=${ceph.configFile}`, `--store=etcd://${etcd.endpoints[0]}`],
    ...[`--etcd-ca-file=${caFile}`, `--etcd-cert-file=${certFile}`, `--etcd-key-file=${keyFile}`],
  ];
  const start = (role: string) => serve([...flags, `--role=${role}`, `--node-id=${role}`]);
  const [leader, node] = await Promise.all([start('controller'), start('node')]);
  const { controller } = leader.client;
  try {
    const { volume } = await controller.createVolume({
      name: 'paused',
      parameters: { pool: 'rbd' },
      capacityRange: { requiredBytes: 2 ** 30 },
      volumeCapabilities: [{ mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }],
    });
    const [handle, path] = [volume!.volumeId, join(scratch(), 'mount')];
    await node.client.admin.mount({ handle, path });
    const writer = startWriter(join(path, 'file'));

    async function measure(series: string) {
      const [ours, bare]: number[][] = [[], []];
      for (let round = 0; round < ROUNDS; round++) {
        const name = `${series}-${round}`;
        const request = { name, sourceVolumeId: handle, parameters: { freeze: 'require' } };
        ours.push(await writer.pauseDuring(() => controller.createSnapshot(request)));
        bare.push(await writer.pauseDuring(() => ceph.run(['sh', '-c', BARE, path, `rbd/paused@${name}`])));
      }
      console.error(`${series}: ${ours.map(Math.round).join(' ')} ms, and bare ${bare.map(Math.round).join(' ')} ms`);
      return {
        pauseMs: rounded(median(ours)),
        longestMs: rounded(Math.max(...ours)),
        bareMs: rounded(median(bare)),
        bareLongestMs: rounded(Math.max(...bare)),
        timesBare: rounded(median(ours) / median(bare)),
      };
    }

    const quickMonitor = await measure('quick');
    // Ceph's own part of the pause is no longer than this. The rest is the freeze, and the store's round trips.
    const unfrozen = [];
    for (let round = 0; round < ROUNDS; round++) {
      const request = { name: `unfrozen-${round}`, sourceVolumeId: handle, parameters: { freeze: 'never' } };
      unfrozen.push(await timed(() => controller.createSnapshot(request)));
    }
    // A snapshot's id comes from a commit of the monitors, whose timing the lab shortens. These are Ceph's defaults.
    await ceph.run(['ceph', 'tell', 'mon.*', 'injectargs', '--paxos_propose_interval=1 --paxos_min_wait=0.05']);
    const defaultMonitor = await measure('default');
    await writer.stop();
    await node.client.admin.unmount({ path });
    return { defaultMonitor, quickMonitor: { ...quickMonitor, unfrozenCallMs: rounded(median(unfrozen)) } };
  } finally {
    await Promise.all([node.stop(), leader.stop()]);
    await Promise.all([etcd.stop(), ceph.stop()]);
  }
}

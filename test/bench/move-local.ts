// Moves idle volumes of the local back end back and forth between two `hawser serve`, each with a disk of its own, over TLS on
// loopback. Each round has both sides of a comparison, and which goes first alternates.
import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mode } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { startEtcd } from '../lab/etcd.js';
import { eventually, install, scratch } from '../lab/labs.js';
import { ownDisk } from '../lab/own-disk.js';
import { serve } from '../lab/serve.js';
import { barePipe } from './bare-pipe.js';
import { median, rounded, timed } from './csi-load.js';

const ROUNDS = Number(process.env.MOVE_ROUNDS ?? 5);
const DATA_MIB = Number(process.env.MOVE_MIB ?? 1024);
const MIB = 2 ** 20;

/** Data that does not compress: three quarters of it in six large files, and the rest in files of 64 KiB. */
const FILL_FOLDER = `cd "$0"; head -c ${DATA_MIB / 8}M /dev/urandom >1; for n in 2 3 4 5 6; do cat 1 >$n; done
mkdir small; cat 1 2 | split --bytes=64K --suffix-length=4 - small/; sync --file-system .`;

/** A quarter as much, in 16 pieces that are spread over the device. */
const FILL_DEVICE = `for n in $(seq 0 15); do
dd if=/dev/urandom of="$0" bs=1M count=${DATA_MIB / 64} seek=$((n * $1 / 16)) conv=notrunc,fsync status=none; done`;

async function startCluster() {
  await install('host');
  const etcd = await startEtcd();
  const { caFile, certFile, keyFile } = etcd.tls;
  const flags = [
    ...['--backend=local', `--store=etcd://${etcd.endpoints[0]}`, '--transfer-address=127.0.0.1'],
    ...[`--etcd-ca-file=${caFile}`, `--etcd-cert-file=${certFile}`, `--etcd-key-file=${keyFile}`],
  ];
  const startNode = async (name: string) => {
    const dir = scratch();
    // Sparse, and larger than the thin volume.
    await ownDisk(join(dir, 'data'), '1200G');
    const driver = await serve([...flags, '--role=node', `--node-id=${name}`], { dir });
    return { ...driver, name, folder: (...parts: string[]) => join(dir, 'data/backends/local', ...parts) };
  };
  const [hq, ...nodes] = await Promise.all([serve([...flags, '--role=controller']), ...['a', 'b'].map(startNode)]);
  const stop = () => Promise.all([hq, ...nodes].map((driver) => driver.stop())).finally(() => etcd.stop());
  return { client: hq.client, nodes, stop };
}

type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** Makes and fills a volume, and returns the two ways to send it to the other node. Each gives its milliseconds. */
async function makeVolume({ client, nodes }: Cluster, name: string, type: string, mib: number, block = false) {
  let [from, to] = nodes;
  const request = {
    name,
    parameters: { type },
    capacityRange: { requiredBytes: mib * MIB },
    volumeCapabilities: [{ [block ? 'block' : 'mount']: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }],
    accessibilityRequirements: { requisite: [{ segments: { 'hawser.dev/node': from.name } }] },
  };
  const { volume } = await eventually(() => client.controller.createVolume(request));
  const [handle, path] = [volume!.volumeId, join(scratch(), 'mount')];
  await from.client.admin.mount({ handle, path, block });
  await execa('sh', ['-ec', block ? FILL_DEVICE : FILL_FOLDER, path, `${mib}`]);
  await from.client.admin.unmount({ path });

  /** Nothing of an earlier round is left to free or to flush. */
  const rest = async () => {
    for (const { folder } of nodes) {
      while (readdirSync(folder('trash')).length > 0) await sleep(20);
      await execa('sync', ['--file-system', folder()]);
    }
  };
  const move = async () => {
    let { phase, problem } = await client.admin.moveVolume({ handle, node: to.name });
    while (phase !== 'done') {
      if (problem) throw new Error(`The move of ${name} is ${phase}: ${problem}`);
      await sleep(50);
      ({ phase, problem } = (await client.admin.getMove({ handle })).move!);
    }
    [from, to] = [to, from];
  };
  return {
    move: () => rest().then(() => timed(move)),
    async bare() {
      const copy = to.folder('../bare');
      mkdirSync(copy);
      await rest();
      return barePipe(from.folder('volumes', name), copy).finally(() => rmSync(copy, { recursive: true }));
    },
    remove: () => client.controller.deleteVolume({ volumeId: handle }),
  };
}

/** `ratio` is the median of each round's own, since the machine's speed drifts. */
async function compare(title: string, ...sides: (() => Promise<number>)[]) {
  const times: number[][] = [[], []];
  for (let round = 0; round < ROUNDS; round++)
    for (const side of round % 2 ? [1, 0] : [0, 1]) times[side].push(await sides[side]());
  const shown = times.map((some) => some.map(Math.round).join(' '));
  console.error(`${title}: ${shown.join(' ms, and ')} ms, at a load of ${loadavg()[0]}`);
  const ratio = rounded(median(times[0].map((ms, round) => ms / times[1][round])));
  return { firstMs: rounded(median(times[0])), secondMs: rounded(median(times[1])), ratio, load: loadavg()[0] };
}

async function againstBarePipe(cluster: Cluster, type: string) {
  const volume = await makeVolume(cluster, type, type, 2 * DATA_MIB);
  const {
    firstMs: bareMs,
    secondMs: moveMs,
    ratio,
    load,
  } = await compare(`bare, and ${type}`, volume.bare, volume.move);
  await volume.remove();
  return { moveMs, bareMs, speedOverBarePipe: ratio, load };
}

async function thinAgainstSmall(cluster: Cluster) {
  const thin = await makeVolume(cluster, 'thin', 'image', 2 ** 20, true);
  const small = await makeVolume(cluster, 'small', 'image', DATA_MIB / 2, true);
  // Loads the transfer's code on each node, in both of its parts.
  for (let times = 2; times > 0; times--) await small.move();
  const { firstMs: thinMs, secondMs: smallMs, ratio, load } = await compare('thin, and small', thin.move, small.move);
  await Promise.all([thin.remove(), small.remove()]);
  return { thinMs, smallMs, timesSmall: ratio, load };
}

export async function measureLocalMoves() {
  const cluster = await startCluster();
  try {
    return {
      thin: await thinAgainstSmall(cluster),
      directory: await againstBarePipe(cluster, 'directory'),
      image: await againstBarePipe(cluster, 'image'),
    };
  } finally {
    await cluster.stop();
  }
}

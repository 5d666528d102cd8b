// Hawser's CSI calls beside the bare librbd calls that they stand for, made from C, and beside the same CSI calls to
// ceph-csi if `CEPH_CSI` has that program's path. All use one cluster, with 16 in flight. Images have 1 GiB and
// `layering`. Each ratio is the median of three rounds.
import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { CEPH_CSI, filesOfCephCsi, runCephCsi } from '../lab/ceph-csi/real.js';
import { startDriver } from '../lab/driver.js';
import { type CephLab, eventually, scratch, startCeph } from '../lab/labs.js';
import { median, repeat, rounded, timed } from './csi-load.js';
import { countProcessorTime } from './processor-time.js';

const [IN_FLIGHT, ROUNDS] = [16, 3];
const OPERATIONS = ['create', 'snapshot', 'restore', 'delete'] as const;
type Operation = (typeof OPERATIONS)[number];

/** Fewer creates would be over within a second. Ceph's manager takes half a second to free each image that ceph-csi deletes. */
const COUNTS: Record<Operation, number> = { create: 480, snapshot: 64, restore: 64, delete: 32 };

/** The least that Hawser's rate should be, over ceph-csi's. */
const TARGETS: Partial<Record<Operation, number>> = { create: 1.5, snapshot: 5, restore: 5 };

/** Readies a pool, and returns what measures an operation there, in calls a second. They must come in order. */
type Contender = (pool: string) => Promise<(operation: Operation) => Promise<number>>;

const rateOf = async (count: number, call: (n: number) => Promise<unknown>) =>
  (count * 1000) / (await timed(() => repeat(count, IN_FLIGHT, call)));

function overCsi({ controller }: ReturnType<typeof connect>, cluster = {}, secrets = {}): Contender {
  return async (pool) => {
    const ids: Record<string, string> = {};
    const create = async (name: string, snapshotId?: string) => {
      const { volume } = await controller.createVolume({
        name: `${name}-${pool}`,
        secrets,
        parameters: { ...cluster, pool, imageFeatures: 'layering' },
        capacityRange: { requiredBytes: 2 ** 30 },
        volumeCapabilities: [{ mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }],
        volumeContentSource: snapshotId ? { snapshot: { snapshotId } } : undefined,
      });
      ids[name] = volume!.volumeId;
    };
    const calls = {
      create: (n: number) => create(`v${n}`),
      snapshot: async (n: number) => {
        const request = { name: `s${n}-${pool}`, sourceVolumeId: ids[`v${n}`], parameters: cluster, secrets };
        ids[`s${n}`] = (await controller.createSnapshot(request)).snapshot!.snapshotId;
      },
      restore: (n: number) => create(`c${n}`, ids[`s${n}`]),
      delete: (n: number) => controller.deleteVolume({ volumeId: ids[`c${n}`], secrets }),
    };
    await repeat(96, IN_FLIGHT, (n) => create(`warm${n}`));
    return (operation) => rateOf(COUNTS[operation], calls[operation]);
  };
}

async function overLibrbd({ configFile }: CephLab): Promise<Contender> {
  const bare = join(scratch(), 'ceph-bare');
  await execa('gcc', ['-O2', '-o', bare, join(import.meta.dirname, 'ceph-bare.c'), '-lrbd', '-lrados', '-lpthread']);
  return async (pool) => async (operation) =>
    Number((await execa(bare, [configFile, pool, operation, `${COUNTS[operation]}`, `${IN_FLIGHT}`])).stdout);
}

/** Both drivers free space in the background, Hawser itself and ceph-csi through Ceph's trash. */
const spaceFreed = (ceph: CephLab, pool: string) =>
  eventually(
    async () => {
      const { stdout } = await ceph.run(['sh', '-c', 'rbd ls $0 && rbd trash ls $0', pool]);
      if (/^hawser-deleted| csi-vol-/m.test(String(stdout))) throw new Error(`The space in ${pool} is not freed.`);
    },
    120_000,
    1000,
  );

/** Each contender's rate in each round, by operation. */
async function measure(ceph: CephLab, contenders: Record<string, Contender>) {
  const rates: Record<string, Record<string, number[]>> = {};
  for (let round = 0; round < ROUNDS; round++) {
    const pool = `round${round}`;
    await ceph.run(['sh', '-c', 'ceph osd pool create $0 && rbd pool init $0', pool]);
    const names = Object.keys(contenders);
    const turns = [];
    for (const name of round % 2 ? names.toReversed() : names) turns.push({ name, run: await contenders[name](pool) });
    for (const operation of OPERATIONS) {
      for (const { name, run } of turns) {
        const processorTime = countProcessorTime();
        const rate = await run(operation);
        console.error(
          `${operation}, ${name}: ${rounded(rate)} a second. Processor seconds: ${JSON.stringify(processorTime())}`,
        );
        ((rates[operation] ??= {})[name] ??= []).push(rate);
        // The next turn must not pay for this one's background work.
        const isLast = round === ROUNDS - 1 && name === turns.at(-1)?.name;
        if (operation === 'delete' && !isLast) await spaceFreed(ceph, pool);
      }
    }
  }
  return rates;
}

function figuresOf(operation: Operation, { hawser, librbd, cephCsi }: Record<string, number[]>) {
  const over = (other: number[]) => hawser.map((rate, round) => rounded(rate / other[round]));
  return {
    perSecond: rounded(median(hawser)),
    librbdPerSecond: rounded(median(librbd)),
    overLibrbd: median(over(librbd)),
    ...(cephCsi && {
      cephCsiPerSecond: rounded(median(cephCsi)),
      overCephCsi: median(over(cephCsi)),
      overCephCsiByRound: over(cephCsi).join(', '),
      target: TARGETS[operation],
    }),
  };
}

export default async function () {
  const ceph = await startCeph({ env: { CEPH_LAB_FS: '0' } });
  const settings = ['--backend=ceph', '--store=embedded', `--set=configFile=${ceph.configFile}`];
  const driver = await startDriver(scratch(), settings);
  const client = connect(driver.endpoint);
  const site = { clusterID: 'lab' };
  const cephCsi = CEPH_CSI
    ? await runCephCsi(filesOfCephCsi(ceph, site), ['--type=rbd', '--drivername=rbd.csi.ceph.com'])
    : undefined;
  try {
    const admin = { userID: 'admin', userKey: (await ceph.run(['ceph', 'auth', 'get-key', 'client.admin'])).stdout };
    const rates = await measure(ceph, {
      hawser: overCsi(client),
      librbd: await overLibrbd(ceph),
      ...(cephCsi && { cephCsi: overCsi(cephCsi.client, site, admin) }),
    });
    return Object.fromEntries(OPERATIONS.map((operation) => [operation, figuresOf(operation, rates[operation])]));
  } finally {
    client.close();
    await cephCsi?.stop();
    await driver.stop();
    await ceph.stop();
  }
}

// CSI calls beside the bare librbd calls that they stand for, made from C, on one cluster with 16 in flight. Images have
// 1 GiB and `layering`. Each ratio is the median of three rounds.
import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { startDriver } from '../lab/driver.js';
import { eventually, scratch, startCeph } from '../lab/labs.js';

const [COUNT, IN_FLIGHT, ROUNDS] = [96, 16, 3];
const OPERATIONS = ['create', 'snapshot', 'restore', 'delete'] as const;

async function rateOf(call: (n: number) => Promise<unknown>, count = COUNT) {
  const start = performance.now();
  let next = 0;
  const worker = async () => {
    while (next < count) await call(next++);
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, worker));
  return (count * 1000) / (performance.now() - start);
}

const median = (values: number[]) => Number(values.sort((a, b) => a - b)[values.length >> 1].toFixed(2));

export default async function () {
  const ceph = await startCeph({ env: { CEPH_LAB_FS: '0' } });
  const dir = scratch();
  const bare = join(dir, 'ceph-bare');
  await execa('gcc', ['-O2', '-o', bare, join(import.meta.dirname, 'ceph-bare.c'), '-lrbd', '-lrados', '-lpthread']);
  const driver = await startDriver(dir, ['--backend=ceph', '--store=embedded', `--set=configFile=${ceph.configFile}`]);
  const { controller, close } = connect(driver.endpoint);
  try {
    const rates = OPERATIONS.map(() => ({ hawser: [] as number[], librbd: [] as number[] }));
    for (let round = 0; round < ROUNDS; round++) {
      const pool = `round${round}`;
      await ceph.run(['sh', '-c', 'ceph osd pool create $0 && rbd pool init $0', pool]);
      const ids: Record<string, string> = {};
      const create = async (name: string, snapshotId?: string) => {
        const { volume } = await controller.createVolume({
          name: `${name}-${pool}`,
          parameters: { pool },
          capacityRange: { requiredBytes: 2 ** 30 },
          volumeCapabilities: [{ mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }],
          volumeContentSource: snapshotId ? { snapshot: { snapshotId } } : undefined,
        });
        ids[name] = volume!.volumeId;
      };
      const calls = {
        create: (n: number) => create(`v${n}`),
        snapshot: async (n: number) => {
          const { snapshot } = await controller.createSnapshot({ name: `s${n}-${pool}`, sourceVolumeId: ids[`v${n}`] });
          ids[`s${n}`] = snapshot!.snapshotId;
        },
        restore: (n: number) => create(`c${n}`, ids[`s${n}`]),
        delete: (n: number) => controller.deleteVolume({ volumeId: ids[`c${n}`] }),
      };
      await rateOf((n) => create(`warm${n}`));
      for (const [index, operation] of OPERATIONS.entries()) {
        const librbd = Number(
          (await execa(bare, [ceph.configFile, pool, operation, `${COUNT}`, `${IN_FLIGHT}`])).stdout,
        );
        const hawser = await rateOf(calls[operation]);
        console.error(`${operation}: ${hawser.toFixed(0)} a second, and librbd ${librbd.toFixed(0)}`);
        rates[index].hawser.push(hawser);
        rates[index].librbd.push(librbd);
      }
      // The next round must not pay for this one's background work.
      await eventually(
        async () => {
          if (String((await ceph.run(['rbd', 'ls', pool])).stdout).includes('hawser-deleted'))
            throw new Error('The space is not freed.');
        },
        120_000,
        1000,
      );
    }
    const figures = rates.map(({ hawser, librbd }) => ({
      ratio: median(hawser.map((rate, round) => rate / librbd[round])),
      perSecond: median(hawser),
      librbdPerSecond: median(librbd),
    }));
    return Object.fromEntries(OPERATIONS.map((operation, index) => [operation, figures[index]]));
  } finally {
    close();
    await driver.stop();
    await ceph.stop();
  }
}

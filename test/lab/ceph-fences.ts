// Volumes whose clients are gone, for fencing many at once.
import backend from '@hawser/backend-ceph';
import { backgroundCall, createLogger, parseSettings } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { type CephLab, eventually } from './labs.js';

const call = () => backgroundCall(createLogger('silent'), new AbortController().signal);

export const shell = async (lab: CephLab, script: string) => String((await lab.run(['sh', '-ec', script])).stdout);

/** Waits until all of a pool's placement groups are clean. */
export const whenClean = (lab: CephLab, pool: string) =>
  eventually(
    async () => {
      const { pg_stats: groups } = JSON.parse(await shell(lab, `ceph pg ls-by-pool ${pool} --format json`));
      if (!groups.every(({ state }) => state.startsWith('active+clean'))) throw new Error(`${pool} is not clean.`);
    },
    120_000,
    1000,
  );

export async function createImages(engine: Engine, pool: string, count: number) {
  const parameters = parseSettings(backend.parameters!, { pool, imageFeatures: 'exclusive-lock' }, 'parameter');
  const create = async (name: string) => {
    const spec = { name, size: 2 ** 23, parameters, topology: [], labels: () => ({}) };
    return { ref: (await engine.resolve(backend.volumes).create(spec, call())).ref, path: `${pool}/${name}` };
  };
  return Promise.all(Array.from({ length: count }, (_, index) => create(`lost-${index}`)));
}

/** The addresses of the clients that have an image's lock. */
export async function lockersOf(lab: CephLab, path: string): Promise<string[]> {
  return JSON.parse(await shell(lab, `rbd lock ls ${path} --format json`)).map(({ address }) => address);
}

/** Has a client take each image's lock and end. */
export async function abandon(lab: CephLab, images: { ref: string; path: string }[]) {
  const lost: { ref: string; path: string; client: string }[] = [];
  for (const image of images) {
    await shell(lab, `rbd lock add ${image.path} lost`);
    lost.push({ ...image, client: (await lockersOf(lab, image.path))[0] });
  }
  return lost;
}

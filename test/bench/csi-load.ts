import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { startDriver } from '../lab/driver.js';
import { scratch } from '../lab/labs.js';

export const CYCLE = ['create', 'stage', 'publish', 'unpublish', 'unstage', 'delete'] as const;
export type Load = Awaited<ReturnType<typeof startLoad>>;

/** A `hawser serve` with the local back end, and the CSI calls that take one of its volumes through its life. */
export async function startLoad(type: 'directory' | 'image', size = 64 * 2 ** 20, prefix?: string[]) {
  const dir = scratch();
  const driver = await startDriver(dir, [], prefix);
  const client = connect(driver.endpoint);
  const { controller, node } = client;
  const volumeCapability = { mount: {}, accessMode: { mode: Mode.SINGLE_NODE_MULTI_WRITER } };
  const wanted = {
    parameters: { type },
    capacityRange: { requiredBytes: String(size) },
    volumeCapabilities: [volumeCapability],
  };
  let made = 0;

  /** The calls for a volume that does not exist yet. */
  function volume() {
    const name = `bench-${(made += 1)}`;
    const path = join(dir, 'mounts', name);
    const about = {
      volumeId: '',
      stagingTargetPath: `${path}-staging`,
      targetPath: path,
      volumePath: path,
      volumeCapability,
    };
    return {
      create: async () =>
        (about.volumeId = (await controller.createVolume({ name, ...wanted })).volume?.volumeId ?? ''),
      stage: () => node.nodeStageVolume(about),
      publish: () => node.nodePublishVolume(about),
      stats: () => node.nodeGetVolumeStats(about),
      get: () => controller.controllerGetVolume(about),
      find: () => client.admin.findVolumes({ name }),
      unpublish: () => node.nodeUnpublishVolume(about),
      unstage: () => node.nodeUnstageVolume(about),
      delete: () => controller.deleteVolume(about),
    };
  }
  return {
    dir,
    usage: driver.usage,
    volume,
    async cycle() {
      const calls = volume();
      for (const step of CYCLE) await calls[step]();
    },
    async listAll(maxEntries: number) {
      let startingToken = '';
      do startingToken = (await controller.listVolumes({ maxEntries, startingToken })).nextToken;
      while (startingToken !== '');
    },
    stop() {
      client.close();
      return driver.stop();
    },
  };
}

/** Runs `work` so many times, some at once. */
export async function repeat(times: number, inFlight: number, work: (index: number) => Promise<unknown>) {
  let next = 0;
  const worker = async () => {
    while (next < times) await work(next++);
  };
  await Promise.all(Array.from({ length: inFlight }, worker));
}

export async function timed(work: () => Promise<unknown>) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

export const rounded = (figure: number) => Number(figure.toPrecision(3));

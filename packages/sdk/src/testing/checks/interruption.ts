import type { VolumeInfo, VolumeOrigin } from '../../engine/api.js';
import { messageOf } from '../../errors.js';
import { type Check, Skip, ensure, ensureSame, skip } from '../check.js';
import { MEASURABLE, sweep, watchSpace } from '../leaks.js';
import { sample } from '../medium.js';
import type { Rig } from '../rig.js';
import { Trial } from '../trial.js';
import { fromSnapshot, fromVolume } from './copies.js';
import { ensureRoom } from './expansion.js';

/** Sets the scene, and returns the operation to kill and to retry, which gives a check of its outcome. */
type Scene = (trial: Trial, data: Buffer) => Promise<() => Promise<Verify | undefined>>;
type Verify = () => Promise<void>;

const FILESYSTEM = { filesystem: true };

function interrupted(name: string, doing: string, scene: Scene): Check {
  return {
    id: `interrupt/${name}`,
    promise: `${doing} can be killed at any command. A retry finishes it, and nothing leaks.`,
    remedy:
      'Make each step safe to repeat, name temporary things after the request, and show the result only in the last step.',
    // An operation may run a command only for what else is on the machine, such as another's loop device.
    skipVaries: true,
    async run({ rig }) {
      const ensureSpaceBack = await watchSpace(rig);
      let point = 1;
      while (await killAndRetry(rig, scene, point)) point += 1;
      if (point === 1) skip('The operation runs no command.');
      await ensureSpaceBack();
    },
  };
}

/** Returns `false` once the operation ends before it reaches the point. */
async function killAndRetry(rig: Rig, scene: Scene, point: number): Promise<boolean> {
  const trial = new Trial(rig);
  const problems: string[] = [];
  let where: string | undefined;
  try {
    const operation = await scene(trial, sample(MEASURABLE));
    where = await rig.killer.killAt(point, operation);
    if (where !== undefined) {
      await rig.restart();
      await (
        await operation()
      )?.();
    }
  } catch (error) {
    if (error instanceof Skip) throw error;
    problems.push(messageOf(error));
  } finally {
    problems.push(...(await trial.end()));
  }
  problems.push(...(await sweep(rig)));
  const context = where === undefined ? 'With no kill' : `Killed ${where} (point ${point}) and retried`;
  ensure(problems.length === 0, `${context}: ${problems.join('\n')}`);
  return where !== undefined;
}

function copying(
  ability: 'snapshots' | 'cloning',
  originOf: (trial: Trial, volume: VolumeInfo) => Promise<VolumeOrigin>,
): Scene {
  return async (trial, data) => {
    trial.part(ability);
    const volume = await trial.filled(data);
    const request = {
      name: trial.newName(),
      origin: await originOf(trial, volume),
      size: volume.size + trial.rig.size,
    };
    return async () => {
      const copy = await trial.create(request);
      return () => trial.ensureHolds(copy, data, 'The copy');
    };
  };
}

export const interruptionChecks: readonly Check[] = [
  interrupted('create', 'Creating a volume', (trial) => {
    const name = trial.newName();
    return Promise.resolve(async () => {
      const volume = await trial.create({ name });
      return trial.rig.privileged ? () => trial.using(volume, (medium) => medium.write(sample())) : undefined;
    });
  }),

  interrupted('delete', 'Deleting a volume', async (trial, data) => {
    const { rig } = trial;
    const volume = await trial.filled(data);
    const { ref } = await trial.behind(volume);
    return async () => {
      await trial.delete(volume);
      return async () => {
        ensureSame('What get() returns', await rig.direct((call) => rig.volumes.get(ref, call)), undefined);
      };
    };
  }),

  interrupted('mount', 'The first mount', async (trial, data) => {
    trial.needRoot();
    const { open, medium } = trial.place(await trial.create(), FILESYSTEM);
    return async () => {
      await open();
      return () => medium.write(data);
    };
  }),

  interrupted('unmount', 'Unmounting', async (trial, data) => {
    trial.needRoot();
    const volume = await trial.create();
    const medium = await trial.open(volume);
    await medium.write(data);
    return async () => {
      await medium.close();
      return () => trial.ensureHolds(volume, data, 'The volume');
    };
  }),

  interrupted('expand', 'Expanding a volume', async (trial, data) => {
    const { rig } = trial;
    trial.part('expansion');
    const volume = await trial.filled(data);
    const required = volume.size + rig.size;
    return async () => {
      await rig.controller.expandVolume({ handle: volume.handle, size: { required } }, rig.caller);
      return () =>
        trial.using(volume, async (medium) => {
          await medium.ensureHolds(data, 'The grown volume');
          await ensureRoom(medium, required);
        });
    };
  }),

  interrupted('snapshot', 'Taking a snapshot', async (trial, data) => {
    trial.part('snapshots');
    const volume = await trial.filled(data);
    const name = trial.newName();
    return async () => {
      const origin = fromSnapshot(await trial.snapshot(volume, name));
      return async () => trial.ensureHolds(await trial.create({ origin }), data, 'A restore of the snapshot');
    };
  }),

  interrupted('delete-snapshot', 'Deleting a snapshot that has outlived its volume', async (trial, data) => {
    trial.part('snapshots');
    const volume = await trial.filled(data);
    const snapshot = await trial.snapshot(volume);
    await trial.delete(volume);
    return () => trial.deleteSnapshot(snapshot).then(() => undefined);
  }),

  interrupted(
    'restore',
    'Restoring a snapshot',
    copying('snapshots', async (trial, volume) => fromSnapshot(await trial.snapshot(volume))),
  ),

  interrupted(
    'clone',
    'Cloning a volume',
    copying('cloning', (_trial, volume) => Promise.resolve(fromVolume(volume))),
  ),
];

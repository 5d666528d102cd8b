import type { VolumeInfo, VolumeOrigin } from '../../engine/api.js';
import { ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { type Round, killEverywhere } from '../kill-and-retry.js';
import { randomData } from '../open-volume.js';
import { MEASURABLE_BYTES } from '../space.js';
import { fromSnapshot, fromVolume } from './copies.js';
import { ensureRoom } from './expansion.js';

/** Makes what all rounds share, such as the origin of a copy. */
type Scenario = (shared: CheckContext, data: Buffer) => Round | Promise<Round>;

const FILESYSTEM = { filesystem: true };

function interrupted(name: string, doing: string, scenario: Scenario): Check {
  return {
    id: `interrupt/${name}`,
    promise: `${doing} can be killed at any command, step or request. A retry finishes it, and nothing leaks.`,
    remedy: 'Show the result only in the last step, so that a retry does not take something half made for finished.',
    // Whether an operation runs a command can depend on the rest of the machine, such as on other loop devices.
    skipVaries: true,
    run: (context) => killEverywhere(context, async (shared) => scenario(shared, randomData(MEASURABLE_BYTES))),
  };
}

function copying(
  ability: 'snapshots' | 'cloning',
  originOf: (context: CheckContext, volume: VolumeInfo) => Promise<VolumeOrigin>,
): Scenario {
  return async (shared, data) => {
    shared.ability(ability);
    const volume = await shared.createWithData(data);
    const wanted = { origin: await originOf(shared, volume), size: volume.size + shared.harness.size };
    return (context) => {
      const name = context.newName();
      return async () => {
        const copy = await context.create({ ...wanted, name });
        return () => context.node.ensureHolds(copy, data, 'The copy');
      };
    };
  };
}

export const interruptionChecks: readonly Check[] = [
  interrupted('create', 'Creating a volume', () => (context) => {
    const name = context.newName();
    return async () => {
      const volume = await context.create({ name });
      return context.harness.privileged
        ? () => context.node.withOpenVolume(volume, (opened) => opened.write(randomData()))
        : undefined;
    };
  }),

  interrupted('delete', 'Deleting a volume', (_shared, data) => async (context) => {
    const volume = await context.createWithData(data);
    const { ref } = await context.backendVolumeOf(volume);
    return async () => {
      await context.delete(volume);
      return async () => {
        ensureSame(
          'What get() returns',
          await context.find(ref),
          undefined,
          'Have delete() go on from wherever an earlier call stopped.',
        );
      };
    };
  }),

  interrupted('mount', 'The first mount', (_shared, data) => async (context) => {
    context.needRoot();
    const { open, opened } = context.node.prepareMount(await context.create(), FILESYSTEM);
    return async () => {
      await open();
      return () => opened.write(data);
    };
  }),

  interrupted('unmount', 'Unmounting', (_shared, data) => async (context) => {
    context.needRoot();
    const volume = await context.create();
    const opened = await context.node.open(volume);
    await opened.write(data);
    return async () => {
      await opened.close();
      return () => context.node.ensureHolds(volume, data, 'The volume');
    };
  }),

  interrupted('expand', 'Expanding a volume', (_shared, data) => async (context) => {
    const { harness } = context;
    context.ability('expansion');
    const volume = await context.createWithData(data);
    const required = volume.size + harness.size;
    return async () => {
      await harness.controller.expandVolume({ handle: volume.handle, size: { required } }, harness.caller);
      return () =>
        context.node.withOpenVolume(volume, async (opened) => {
          await opened.ensureHolds(data, 'The grown volume');
          await ensureRoom(opened, required);
        });
    };
  }),

  interrupted('snapshot', 'Taking a snapshot', async (shared, data) => {
    shared.ability('snapshots');
    const volume = await shared.createWithData(data);
    return (context) => {
      const name = context.newName();
      return async () => {
        const origin = fromSnapshot(await context.snapshot(volume, name));
        return async () =>
          context.node.ensureHolds(await context.create({ origin }), data, 'A restore of the snapshot');
      };
    };
  }),

  interrupted('delete-snapshot', 'Deleting a snapshot', (_shared, data) => async (context) => {
    context.ability('snapshots');
    const volume = await context.createWithData(data);
    const snapshot = await context.snapshot(volume);
    if (!context.harness.traits.snapshotsGoWithVolume) await context.delete(volume);
    return () => context.deleteSnapshot(snapshot).then(() => undefined);
  }),

  interrupted(
    'restore',
    'Restoring a snapshot',
    copying('snapshots', async (context, volume) => fromSnapshot(await context.snapshot(volume))),
  ),

  interrupted(
    'clone',
    'Cloning a volume',
    copying('cloning', (_context, volume) => Promise.resolve(fromVolume(volume))),
  ),
];

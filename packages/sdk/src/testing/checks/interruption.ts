import type { VolumeInfo, VolumeOrigin } from '../../engine/api.js';
import { messageOf } from '../../errors.js';
import { Skip, ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { MEASURABLE_BYTES, removeLeaks, watchSpace } from '../leaks.js';
import { randomData } from '../open-volume.js';
import type { Harness } from '../harness.js';
import { CheckContext } from '../check-context.js';
import { fromSnapshot, fromVolume } from './copies.js';
import { ensureRoom } from './expansion.js';

/**
 * Makes what an operation needs, and returns that operation. It is killed and retried, and returns a check of its
 * outcome.
 */
type Scenario = (context: CheckContext, data: Buffer) => Promise<() => Promise<Verify | undefined>>;
type Verify = () => Promise<void>;

const FILESYSTEM = { filesystem: true };

function interrupted(name: string, doing: string, scenario: Scenario): Check {
  return {
    id: `interrupt/${name}`,
    promise: `${doing} can be killed at any command. A retry finishes it, and nothing leaks.`,
    remedy:
      'Make each step safe to repeat, name temporary things after the request, and show the result only in the last step.',
    // Whether an operation runs a command can depend on the rest of the machine, such as on other loop devices.
    skipVaries: true,
    async run({ harness }) {
      const ensureSpaceBack = await watchSpace(harness);
      let point = 1;
      while (await killAndRetry(harness, scenario, point)) point += 1;
      if (point === 1) skip('The operation runs no command.');
      await ensureSpaceBack();
    },
  };
}

/** Returns `false` once the operation ends before it reaches the point. */
async function killAndRetry(harness: Harness, scenario: Scenario, point: number): Promise<boolean> {
  const context = new CheckContext(harness);
  const problems: string[] = [];
  let where: string | undefined;
  try {
    const operation = await scenario(context, randomData(MEASURABLE_BYTES));
    where = await harness.executor.killAt(point, operation);
    if (where !== undefined) {
      await harness.restart();
      await (
        await operation()
      )?.();
    }
  } catch (error) {
    if (error instanceof Skip) throw error;
    problems.push(messageOf(error));
  } finally {
    problems.push(...(await context.end()));
  }
  problems.push(...(await removeLeaks(harness)));
  const situation = where === undefined ? 'With no kill' : `Killed ${where} (point ${point}) and retried`;
  ensure(problems.length === 0, `${situation}: ${problems.join('\n')}`);
  return where !== undefined;
}

function copying(
  ability: 'snapshots' | 'cloning',
  originOf: (context: CheckContext, volume: VolumeInfo) => Promise<VolumeOrigin>,
): Scenario {
  return async (context, data) => {
    context.ability(ability);
    const volume = await context.createWithData(data);
    const request = {
      name: context.newName(),
      origin: await originOf(context, volume),
      size: volume.size + context.harness.size,
    };
    return async () => {
      const copy = await context.create(request);
      return () => context.ensureHolds(copy, data, 'The copy');
    };
  };
}

export const interruptionChecks: readonly Check[] = [
  interrupted('create', 'Creating a volume', (context) => {
    const name = context.newName();
    return Promise.resolve(async () => {
      const volume = await context.create({ name });
      return context.harness.privileged
        ? () => context.withOpenVolume(volume, (opened) => opened.write(randomData()))
        : undefined;
    });
  }),

  interrupted('delete', 'Deleting a volume', async (context, data) => {
    const { harness } = context;
    const volume = await context.createWithData(data);
    const { ref } = await context.backendVolumeOf(volume);
    return async () => {
      await context.delete(volume);
      return async () => {
        ensureSame(
          'What get() returns',
          await harness.callBackend((call) => harness.volumes.get(ref, call)),
          undefined,
        );
      };
    };
  }),

  interrupted('mount', 'The first mount', async (context, data) => {
    context.needRoot();
    const { open, opened } = context.prepareMount(await context.create(), FILESYSTEM);
    return async () => {
      await open();
      return () => opened.write(data);
    };
  }),

  interrupted('unmount', 'Unmounting', async (context, data) => {
    context.needRoot();
    const volume = await context.create();
    const opened = await context.open(volume);
    await opened.write(data);
    return async () => {
      await opened.close();
      return () => context.ensureHolds(volume, data, 'The volume');
    };
  }),

  interrupted('expand', 'Expanding a volume', async (context, data) => {
    const { harness } = context;
    context.ability('expansion');
    const volume = await context.createWithData(data);
    const required = volume.size + harness.size;
    return async () => {
      await harness.controller.expandVolume({ handle: volume.handle, size: { required } }, harness.caller);
      return () =>
        context.withOpenVolume(volume, async (opened) => {
          await opened.ensureHolds(data, 'The grown volume');
          await ensureRoom(opened, required);
        });
    };
  }),

  interrupted('snapshot', 'Taking a snapshot', async (context, data) => {
    context.ability('snapshots');
    const volume = await context.createWithData(data);
    const name = context.newName();
    return async () => {
      const origin = fromSnapshot(await context.snapshot(volume, name));
      return async () => context.ensureHolds(await context.create({ origin }), data, 'A restore of the snapshot');
    };
  }),

  interrupted('delete-snapshot', 'Deleting a snapshot that has outlived its volume', async (context, data) => {
    context.ability('snapshots');
    const volume = await context.createWithData(data);
    const snapshot = await context.snapshot(volume);
    await context.delete(volume);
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
    copying('cloning', (_trial, volume) => Promise.resolve(fromVolume(volume))),
  ),
];

import { setTimeout as delay } from 'node:timers/promises';
import type { GroupSnapshotInfo, VolumeInfo } from '../../engine/api.js';
import { messageOf } from '../../errors.js';
import { allOrThrow, ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { ensureThawed } from '../kernel.js';
import { takeStock } from '../leaks.js';
import { type OpenVolume, succeeds } from '../open-volume.js';
import { fromSnapshot } from './copies.js';

const FILESYSTEM = { filesystem: true };

const LAST_COUNT = 2 ** 30;

async function takeGroup(context: CheckContext, volumes: readonly VolumeInfo[]): Promise<GroupSnapshotInfo> {
  const { harness } = context;
  const group = await harness.controller.createGroupSnapshot(
    {
      name: context.newName(),
      volumes: volumes.map(({ handle }) => handle),
      parameters: harness.options.snapshotParameters,
    },
    harness.caller,
  );
  context.defer(() => harness.controller.deleteGroupSnapshot({ handle: group.handle }, harness.caller));
  return group;
}

/**
 * Writes a rising count to one volume after the other, in place. Resolves after a first round, to a function that ends it.
 * The last count is far ahead, so that a snapshot which is captured late stands out.
 */
async function startCounting(volumes: readonly OpenVolume[]): Promise<() => Promise<void>> {
  const write = async (count: number): Promise<void> => {
    for (const volume of volumes) await volume.write(Buffer.from(String(count).padEnd(16)));
  };
  await write(1);
  const stop = new AbortController();
  const writing = (async () => {
    for (let count = 2; !stop.signal.aborted; count++) await write(count).then(() => delay(1));
    await write(LAST_COUNT);
  })();
  writing.catch(() => undefined); // Whoever ends it gets the error.
  return () => {
    stop.abort();
    return writing;
  };
}

/** Only filesystems on devices can be frozen, and a group may have one other member that is in use. */
function canFreezeTwo({ harness }: CheckContext): boolean {
  return harness.plan.kind === 'block' && harness.privileged && harness.mayAttach(2);
}

export const groupChecks: readonly Check[] = [
  {
    id: 'group/instant',
    promise: 'The snapshots of a group are of one instant, though a writer goes from one volume to the other.',
    remedy: 'Capture the volume before createSnapshot() resolves or calls spec.captured(), and not in the background.',
    async run(context) {
      const { harness, node } = context;
      context.ability('snapshots');
      context.needDevice();
      context.needRoot();
      if (!canFreezeTwo(context)) skip('A node cannot have two of these volumes.');
      const volumes = [await context.create(), await context.create()];
      const opened: OpenVolume[] = [];
      for (const volume of volumes) opened.push(await node.open(volume, FILESYSTEM));
      const stopCounting = context.defer(await startCounting(opened));

      const [outcome] = await Promise.allSettled([takeGroup(context, volumes)]);
      await allOrThrow(opened.map((one) => ensureThawed(harness, one, 'afterwards')));
      await stopCounting();
      // Storage may be slower than a freeze lasts, or need to freeze by itself. Its groups are then for idle volumes.
      if (outcome.status === 'rejected') skip(`A group of volumes in use is refused: ${messageOf(outcome.reason)}`);
      for (const one of opened) await one.close();

      const counts: number[] = [];
      for (const { handle } of volumes) {
        const member = outcome.value.snapshots.find(({ volume }) => volume === handle);
        ensure(member, `The group has no snapshot of ${handle}.`);
        const copy = await context.create({ origin: fromSnapshot(member) });
        await node.withOpenVolume(
          copy,
          async (one) => void counts.push(Number(String(await one.read(16)))),
          FILESYSTEM,
        );
      }
      const [first = 0, second = 0] = counts;
      ensure(
        second > 0 && second < LAST_COUNT && [0, 1].includes(first - second),
        `The first volume was written first, and the two snapshots have the counts ${first} and ${second}.`,
      );
    },
  },
  {
    id: 'group/whole',
    promise: 'A group is found and deleted as a whole. If one snapshot fails, none is left, and nothing stays frozen.',
    remedy: 'Keep all labels of a snapshot, and have deleteSnapshot() remove one that was only just taken.',
    async run(context) {
      const { harness } = context;
      context.ability('snapshots');
      const volumes = [await context.create(), await context.create()] as const;
      const before = await takeStock(harness);
      const ensureNothingLeft = async (when: string): Promise<void> => {
        const left = (await takeStock(harness)).filter((what) => !before.includes(what));
        ensureSame(`What is left ${when}`, left, []);
      };

      const { handle, snapshots } = await takeGroup(context, volumes);
      const found = await harness.controller.getGroupSnapshot({ handle }, harness.caller);
      const members = (all: typeof snapshots): string[][] => all.map((one) => [one.handle, one.volume]);
      ensureSame('The members that are found', members(found.snapshots), members(snapshots));
      for (const member of snapshots)
        ensure(!(await succeeds(context.deleteSnapshot(member))), 'A member was deleted alone.');
      await harness.controller.deleteGroupSnapshot({ handle }, harness.caller);
      await ensureNothingLeft('of a deleted group');

      const opened = canFreezeTwo(context) ? await context.node.open(volumes[0], FILESYSTEM) : undefined;
      context.defer(harness.failSecondSnapshot());
      const isTaken = await succeeds(takeGroup(context, volumes));
      if (opened) await ensureThawed(harness, opened, 'after a group that failed');
      ensure(!isTaken, 'The group was taken, although one of its snapshots failed.');
      await ensureNothingLeft('of a group that failed');
    },
  },
];

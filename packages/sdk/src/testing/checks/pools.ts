import { findPool } from '../../engine/volumes/inventory.js';
import { waitUntil } from '../../util/time.js';
import { ExcusedSkip, ensure, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { MEASURABLE_BYTES, spaceInUse, watchSpace } from '../space.js';
import { randomData } from '../open-volume.js';
import { fromSnapshot, fromVolume } from './copies.js';

export const poolChecks: readonly Check[] = [
  {
    id: 'pool/report',
    promise: "The inventory reports the volumes' pool, with sizes in bytes, and the class has room.",
    remedy: 'Have describe() name each pool as Traits.pool does.',
    async run(context) {
      const { harness } = context;
      const { parameters } = harness.options;
      const { pool } = await context.createDirectly();
      const { pools } = await harness.callBackend((call) => harness.part('inventory').describe(call), {});
      for (const { name, size, free } of pools) {
        ensure(
          free >= 0 && free <= size,
          `Pool ${name} has ${free} of ${size} bytes free.`,
          'Report a free space between zero and the size, both in bytes.',
        );
      }
      for (const name of [pool, harness.plan.pool]) {
        ensure(name === undefined || findPool(pools, name), `describe() does not report the pool "${name ?? ''}".`);
      }
      if (harness.traits.unknownCapacity) return;
      const { available } = await harness.controller.capacity({ parameters }, harness.callerWithoutSecrets);
      ensure(
        available >= harness.size,
        `The class has ${available} bytes available, which is too few for a volume.`,
        'Report the free space in bytes. If the storage system does not tell it, declare the trait unknownCapacity.',
      );
    },
  },
  {
    id: 'pool/space',
    promise: 'The space comes back once a volume and all its copies are deleted.',
    remedy:
      'When a copy is deleted, also remove what was kept only for that copy. Check on a pool that is otherwise idle.',
    skipVaries: true,
    async run(context) {
      const { harness } = context;
      const { snapshots, cloning } = harness.engine.abilities;
      if (harness.traits.unknownCapacity) throw new ExcusedSkip('The back end cannot tell how much space is free.');
      const ensureSpaceBack = await watchSpace(harness);
      const before = await spaceInUse(harness);
      const volume = await context.createWithData(randomData(2 * MEASURABLE_BYTES));
      const shows = async (): Promise<boolean> => (await spaceInUse(harness)) - before >= MEASURABLE_BYTES;
      if (!(await waitUntil(shows, harness.options.settleMs ?? 10_000, new AbortController().signal))) {
        skip("What is written to a volume does not show in its pool's figures.");
      }
      const snapshot = snapshots ? await context.snapshot(volume) : undefined;
      const copies = [
        ...(snapshot ? [await context.create({ origin: fromSnapshot(snapshot) })] : []),
        ...(cloning ? [await context.create({ origin: fromVolume(volume) })] : []),
      ];
      // Oldest first, so that each is deleted while another depends on it.
      if (snapshot && harness.traits.snapshotsGoWithVolume) await context.deleteSnapshot(snapshot);
      await context.delete(volume);
      if (snapshot) await context.deleteSnapshot(snapshot);
      for (const copy of copies) await context.delete(copy);
      await ensureSpaceBack();
    },
  },
];

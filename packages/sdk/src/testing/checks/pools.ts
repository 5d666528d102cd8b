import { findPool } from '../../engine/volumes/inventory.js';
import { waitUntil } from '../../util/time.js';
import { type Check, ensure, skip } from '../check.js';
import { MEASURABLE, spaceInUse, watchSpace } from '../leaks.js';
import { sample } from '../medium.js';
import { fromSnapshot, fromVolume } from './copies.js';

export const poolChecks: readonly Check[] = [
  {
    id: 'pool/report',
    promise: "The inventory reports the volumes' pool, with sizes in bytes, and the class has room.",
    remedy: 'Have describe() name each pool as Traits.pool does, with a free space between zero and its size.',
    async run(trial) {
      const { rig } = trial;
      const { backend, parameters } = rig.options;
      const { pool } = await trial.make();
      const { pools } = await rig.direct((call) => rig.engine.resolve(backend.inventory).describe(call), {});
      for (const { name, size, free } of pools) {
        ensure(free >= 0 && free <= size, `Pool ${name} has ${free} of ${size} bytes free.`);
      }
      for (const name of [pool, rig.plan.pool]) {
        ensure(name === undefined || findPool(pools, name), `describe() does not report the pool "${name ?? ''}".`);
      }
      const { available } = await rig.controller.capacity({ parameters }, rig.anonymous);
      ensure(available >= rig.size, `The class has ${available} bytes available, which is too few for a volume.`);
    },
  },
  {
    id: 'pool/space',
    promise: 'The space comes back once a volume and all its copies are deleted.',
    remedy:
      'Remove what was hidden for the sake of a copy when that copy goes. Check on a pool that is otherwise idle.',
    skipVaries: true,
    async run(trial) {
      const { rig } = trial;
      const { snapshots, cloning } = rig.engine.abilities;
      const ensureSpaceBack = await watchSpace(rig);
      const before = await spaceInUse(rig);
      const volume = await trial.filled(sample(2 * MEASURABLE));
      const shows = async (): Promise<boolean> => (await spaceInUse(rig)) - before >= MEASURABLE;
      if (!(await waitUntil(shows, rig.options.settleMs ?? 10_000, new AbortController().signal))) {
        skip("What is written to a volume does not show in its pool's figures.");
      }
      const snapshot = snapshots ? await trial.snapshot(volume) : undefined;
      const copies = [
        ...(snapshot ? [await trial.create({ origin: fromSnapshot(snapshot) })] : []),
        ...(cloning ? [await trial.create({ origin: fromVolume(volume) })] : []),
      ];
      // Oldest first, so that each one goes while another depends on it.
      await trial.delete(volume);
      if (snapshot) await trial.deleteSnapshot(snapshot);
      for (const copy of copies) await trial.delete(copy);
      await ensureSpaceBack();
    },
  },
];

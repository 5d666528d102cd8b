import { toHawserError } from '../../errors.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { succeeds } from '../open-volume.js';
import { madeUpRefs } from './volumes.js';

const LONGEST_NAME = 40;

export const refChecks: readonly Check[] = [
  {
    id: 'ref/long-name',
    promise: `Two names of ${LONGEST_NAME} characters that differ only in the last make two volumes.`,
    remedy: 'Keep the whole name. If the storage system takes only shorter ones, end them in a hash of the whole.',
    async run(context) {
      const start = context.newName().padEnd(LONGEST_NAME - 1, 'x');
      const first = await context.createDirectly({ ...context.spec(), name: `${start}a` }).catch((error: unknown) => {
        // A class's prefix may leave no room in the ref.
        if (toHawserError(error).code === 'InvalidArgument') skip(toHawserError(error).message);
        throw error;
      });
      const second = await context.createDirectly({ ...context.spec(), name: `${start}b` });
      ensure(second.id !== first.id, `Both names made the volume ${first.ref}.`);
    },
  },
  {
    id: 'ref/reused',
    promise: "A deleted volume's ref does not lead to a later volume of another name.",
    remedy: 'The storage system gives its ids out again, so put the name into the ref too, and compare it in get().',
    async run(context) {
      const deleted = await context.createDirectly();
      await context.deleteDirectly(deleted);
      await context.createDirectly();
      ensure(!(await context.find(deleted.ref)), `${deleted.ref} now names the later volume.`);
    },
  },
  {
    id: 'ref/snapshot',
    promise: 'A ref that a user made up names no snapshot, and deleting it deletes nothing.',
    remedy:
      'Check the form of a ref in getSnapshot() and in deleteSnapshot(), which gets the refs that were not found.',
    async run(context) {
      const snapshots = context.ability('snapshots');
      const volume = await context.createDirectly();
      const { ref } = await context.snapshotDirectly(volume);
      for (const madeUp of madeUpRefs(context, ref)) {
        ensureSame(`What getSnapshot() returns for "${madeUp}"`, await context.findSnapshot(madeUp), undefined);
        await succeeds(context.harness.callBackend((call) => snapshots.deleteSnapshot(madeUp, call)));
        ensure(await context.findSnapshot(ref), `Deleting "${madeUp}" deleted the snapshot ${ref}.`);
      }
    },
  },
];
